// Branches and loops, and the lists that JSON passes tensors in.
#include <algorithm>

#include "base/lists.h"
#include "importers/common/handles.h"
#include "importers/common/regions.h"
#include "importers/paddle/converter_table.h"
#include "ops/broadcast.h"
#include "ops/control_flow.h"
#include "ops/nn/common.h"
#include "ops/require.h"

namespace ferrule::paddle {
namespace {

Items all_assigned(Items items) {
  const auto is_assigned = [](const Item& item) { return static_cast<bool>(item); };
  if (!std::ranges::all_of(items, is_assigned)) throw model_error("its block leaves a result without a value");
  return items;
}

Items results_of(const NodeContext& node, size_t position) {
  const Block& block = node.block(position);
  return all_assigned(node.import_block(position, block.arguments, {}, block.results));
}

Names assigned_by(const NodeContext& node) {
  const Slots& outputs = node.source().outputs;
  return outputs.contains("Out") ? outputs.at("Out") : Names();
}

Items convert_if(const NodeContext& node) {
  return import_branch(node.input("Cond"), [&] { return results_of(node, 0); }, [&] { return results_of(node, 1); });
}

bool is_scalar(const Item& item) { return item.is_tensor() && item.value.rank() == 0; }
bool is_vector_of_one(const Item& item) {
  return item.is_tensor() && item.value.rank() == 1 && item.value.dim(0).is(1);
}

/// Models mix scalars with vectors of one, as Paddle had no scalars until 2.5.
Item shaped_like(const Item& item, const Item& other) {
  const bool is_mixed = (is_scalar(item) && is_vector_of_one(other)) || (is_vector_of_one(item) && is_scalar(other));
  return is_mixed ? ops::reshape(item.value, other.value.shape()) : item;
}

/// Thrown from a loop's body: what it carries must start with another element type or rank.
struct Restart {
  size_t position;
  DType dtype;
  int64_t rank;
};

/// `results` are whether to go on, and then the next values of `arguments`.
///
/// A scalar that gains axes, as a total that starts at 0 does, has them from the start with size 1. A variable that
/// the body only writes starts with the element type that it is given, since Paddle often guesses that wrongly.
Items import_while(const NodeContext& node, const Names& arguments, Items initial, const Names& results) {
  const Names read = names_read_by(node.block(0));
  const auto trip = [&](const Dim& /*number*/, const Items& carried) {
    Items returned = all_assigned(node.import_block(0, arguments, carried, results));
    for (size_t i = 0; i < carried.size() && i + 1 < returned.size(); ++i) {
      Item& next = returned[i + 1];
      if (!carried[i].is_tensor() || !next.is_tensor()) continue;
      const Value first = carried[i].value;
      if (first.rank() == 0 && next.value.rank() > 0) throw Restart{i, first.dtype(), next.value.rank()};
      if (first.dtype() != next.value.dtype() && !is_listed(read, arguments[i])) {
        throw Restart{i, next.value.dtype(), first.rank()};
      }
      next = shaped_like(next, first);
    }
    return returned;
  };
  // Each variable needs at most two more tries.
  for (size_t tries = 0; tries <= 2 * initial.size(); ++tries) {
    try {
      return import_loop(INT64_MAX, node.input("Condition"), initial, trip);
    } catch (const Restart& change) {
      Value& start = initial[change.position].value;
      start = ops::cast(start.rank() == change.rank ? start : ops::reshape(start, Shape(change.rank, 1)), change.dtype);
    }
  }
  throw unsupported_error("the types of its variables change from trip to trip");
}

Items convert_while(const NodeContext& node) {
  return import_while(node, node.block(0).arguments, node.items(), node.block(0).results);
}

/// In .pdmodel the body assigns to variables outside it. Those that already have a value are what the loop carries.
Items convert_assigning_while(const NodeContext& node) {
  if (node.slot("Condition").empty()) throw model_error("it needs \"Condition\"");
  const Names assigned = assigned_by(node);
  Names carried;
  Items initial;
  for (const std::string& name : assigned) {
    if (!node.variable(name)) continue;
    carried.push_back(name);
    initial.push_back(node.variable(name));
  }
  Names results = carried;
  results.insert(results.begin(), node.slot("Condition").front());
  const Items last = import_while(node, carried, initial, results);

  Items outputs;
  auto next = last.begin();
  for (const std::string& name : assigned) outputs.push_back(node.variable(name) ? *next++ : Item());
  return outputs;
}

/// For a variable that only a skipped block assigns. Nothing reads it: `select_input` picks the other side.
Item placeholder(const ItemType& type, GraphBuilder& graph) {
  if (type.is_sequence) return sequence_of(type.dtype, {});
  Shape shape = type.shapes.front();
  for (Dim& size : shape) size = size.defined() ? loop::max(size, 0) : Dim(int64_t{0});
  return ops::broadcast(ops::scalar(graph, type.dtype, 0), simplified(std::move(shape)));
}

/// An `if` with no `else`. A .pdmodel file has one for each side of a branch, and then `select_input`.
Items convert_conditional_block(const NodeContext& node) {
  if (!node.flag("is_scalar_condition")) throw unsupported_error("its condition must be a scalar");
  GraphBuilder& graph = node.graph();
  const Value condition = node.scalar("Cond", DType::Bool);
  const Names assigned = assigned_by(node);
  if (const Tensor& known = condition.constant()) {
    return known.at(0).integer() != 0 ? node.import_block(0, {}, {}, assigned) : Items();
  }

  Items outputs;
  Region taken = graph.build_region([&] {
    outputs = node.import_block(0, {}, {}, assigned);
    Values results;
    for (const Item& output : outputs) {
      if (output) results.push_back(carrier(graph, output, type_of(output)));
    }
    return results;
  });
  const ops::LocalSymbols locals(taken);
  std::vector<ItemType> types(outputs.size());
  Region skipped = graph.build_region([&] {
    Values results;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i]) continue;
      types[i] = outside(type_of(outputs[i]), locals);
      const bool had_value = node.variable(assigned[i]) && !node.is_placeholder(assigned[i]);
      const Item before =
          had_value ? shaped_like(node.variable(assigned[i]), outputs[i]) : placeholder(types[i], graph);
      if (types[i].is_sequence || !before.is_tensor()) types[i] = either(types[i], type_of(before));
      results.push_back(carrier(graph, before, types[i]));
    }
    return results;
  });
  const Values merged = ops::branch(condition, std::move(taken), std::move(skipped));
  auto next = merged.begin();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) outputs[i] = carried_item(*next++, types[i]);
  }
  return outputs;
}

Items convert_select_input(const NodeContext& node) {
  const Names& sides = node.slot("X");
  if (sides.size() != 2) throw unsupported_error("it chooses among {} values, not 2", sides.size());
  for (const size_t side : {0, 1}) {
    if (node.is_placeholder(sides[side])) return all_assigned({node.variable(sides[1 - side])});
  }
  const auto chosen = [&](size_t side) {
    const Item item = node.variable(sides[side]);
    return all_assigned({is_scalar(item) ? shaped_like(item, node.variable(sides[1 - side])) : item});
  };
  return import_branch(node.scalar("Mask", DType::Bool), [&] { return chosen(1); }, [&] { return chosen(0); });
}

Values convert_assert(const NodeContext& node) {
  const Value holds = node.scalar("Cond", DType::I64);
  ops::keep(ops::require(holds, sizes_in(holds, {0, 1}).front() != 0, "the model's assertion does not hold"));
  return {};
}

// JSON packs tensors into a list, and unpacks them, with operators.

Items convert_list(const NodeContext& node) { return node.items(); }

Value convert_list_element(const NodeContext& node) {
  const Values list = node.inputs();
  return list[normalise_axis(node.integer("index"), std::ssize(list))];
}

}  // namespace

void add_control_flow_converters(ConverterTable& table) {
  table.add({"builtin.combine builtin.split", ""}, "X*", convert_list);
  table.add({"builtin.slice", ""}, convert_list_element);
  table.add({"if", ""}, "Cond", convert_if);
  table.add({"while", ""}, "Condition X*", convert_while);
  table.add({"", "conditional_block"}, convert_conditional_block);
  table.add({"", "select_input"}, convert_select_input);
  table.add({"", "while"}, convert_assigning_while);
  table.add({"assert", ""}, "Cond", convert_assert);
}

}  // namespace ferrule::paddle
