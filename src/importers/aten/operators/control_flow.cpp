#include <algorithm>

#include "importers/aten/operators/shared.h"
#include "importers/common/regions.h"

namespace ferrule::aten {
namespace {

Items as_items(const Values& values) { return {values.begin(), values.end()}; }

Values as_values(const Items& items) {
  Values values;
  for (const Item& item : items) {
    if (!item.is_tensor()) throw unsupported_error("the rank of a value is decided at run time");
    values.push_back(item.value);
  }
  return values;
}

/// cond(predicate, true graph, false graph, operands)
Values convert_cond(Call node) {
  const auto side = [&](int graph) { return as_items(node.import_subgraph(graph, node.tensors(3))); };
  return as_values(import_branch(node.tensor(0, DType::Bool), [&] { return side(1); }, [&] { return side(2); }));
}

/// while_loop(condition graph, body graph, carried values, further operands)
Values convert_while_loop(Call node) {
  const auto call = [&](int graph, Values arguments) {
    for (const Value operand : node.tensors(3)) arguments.push_back(operand);
    return node.import_subgraph(graph, arguments);
  };
  const auto goes_on = [&](const Values& carried) {
    const Values results = call(0, carried);
    if (results.size() != 1) throw model_error("its condition has {} results", results.size());
    return results.front();
  };
  const Values first = node.tensors(2);
  if (std::ranges::count(first, Value()) > 0) throw unsupported_error("it carries None");
  return as_values(import_loop(loop::max_size, goes_on(first), as_items(first), [&](const Dim&, const Items& carried) {
    Values next = call(1, as_values(carried));
    next.insert(next.begin(), goes_on(next));
    return as_items(next);
  }));
}

}  // namespace

void add_control_flow_converters(ConverterTable& table) {
  table.add("cond", {convert_cond}, "higher_order");
  table.add("while_loop", {convert_while_loop}, "higher_order");
}

}  // namespace ferrule::aten
