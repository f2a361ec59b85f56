#include "importers/common/regions.h"

#include <algorithm>
#include <iterator>

#include "importers/common/common.h"
#include "importers/common/formulas.h"
#include "importers/common/handles.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/library.h"
#include "ops/sources.h"

namespace ferrule {
namespace {

/// A region whose results are still items, because the types that they must leave with are not yet known.
struct Draft {
  Region region;
  Items results;

  Draft(GraphBuilder& graph, FunctionRef<Items()> body) {
    region = graph.build_region([&] {
      results = body();
      return Values();
    });
  }

  Region finish(GraphBuilder& graph, FunctionRef<Values()> last_nodes) {
    Region tail = graph.build_region(last_nodes);
    std::ranges::move(tail.nodes, std::back_inserter(region.nodes));
    region.results = std::move(tail.results);
    return std::move(region);
  }
};

/// One side of a branch: its draft, or why there is none.
struct BranchSide {
  std::optional<Draft> draft;
  std::optional<Error> error;
  std::vector<ItemType> types;

  BranchSide(GraphBuilder& graph, FunctionRef<Items()> body) {
    try {
      draft.emplace(graph, body);
    } catch (const Error& failure) {
      if (failure.kind() != ErrorKind::Model && failure.kind() != ErrorKind::Input) throw;
      error = failure;
      return;
    }
    const ops::LocalSymbols locals(draft->region);
    for (const Item& result : draft->results) types.push_back(outside(type_of(result), locals));
  }
};

Values carriers(GraphBuilder& graph, std::span<const Item> items, std::span<const ItemType> types) {
  Values values;
  for (size_t i = 0; i < types.size(); ++i) values.push_back(carrier(graph, items[i], types[i]));
  return values;
}

/// Values past the last type are tensors.
Items carried_items(const Values& values, std::span<const ItemType> types) {
  Items items(values.begin(), values.end());
  for (size_t i = 0; i < types.size(); ++i) items[i] = carried_item(values[i], types[i]);
  return items;
}

Value as_condition(const Item& item) {
  if (!item.is_tensor() || item.value.dtype() != DType::Bool) throw model_error("a condition must be a bool tensor");
  return ops::reshape(item.value, {});
}

Item add_argument(GraphBuilder& graph, const ItemType& type) {
  if (!type.is_tensor()) return carried_item(graph.add_input("", ops::handle_type()), type);
  Shape shape = type.shapes.front();
  for (Dim& size : shape) {
    if (!size.defined()) size = graph.new_symbol("size");
  }
  return graph.add_input("", {type.dtype, std::move(shape)});
}

}  // namespace

Items import_branch(Value condition, FunctionRef<Items()> then_side, FunctionRef<Items()> else_side) {
  GraphBuilder& graph = condition.builder();
  condition = as_condition(condition);
  if (const Tensor& known = condition.constant()) return known.at(0).integer() != 0 ? then_side() : else_side();

  BranchSide first(graph, then_side);
  BranchSide second(graph, else_side);
  if (first.error && second.error) throw *first.error;
  std::vector<ItemType> types = first.error ? second.types : first.types;
  if (!first.error && !second.error) {
    if (types.size() != second.types.size()) {
      throw model_error("its branches have {} and {} outputs", types.size(), second.types.size());
    }
    std::ranges::transform(types, second.types, types.begin(), either);
  }

  const auto finish = [&](BranchSide& side) {
    if (side.error) return Region();
    return side.draft->finish(graph, [&] { return carriers(graph, side.draft->results, types); });
  };
  Region then_region = finish(first);
  Region else_region = finish(second);
  if (first.error) then_region = ops::failing_region(graph, first.error->what(), else_region);
  if (second.error) else_region = ops::failing_region(graph, second.error->what(), then_region);
  return carried_items(ops::branch(condition, std::move(then_region), std::move(else_region)), types);
}

Items import_loop(const Dim& limit, Value condition, const Items& carried, TripImporter trip) {
  GraphBuilder& graph = condition.builder();
  condition = as_condition(condition);
  std::vector<ItemType> types;
  std::ranges::transform(carried, std::back_inserter(types), type_of);

  // This ends, because a type can only lose sizes and gain ranks.
  while (true) {
    const Values initial = carriers(graph, carried, types);
    Draft body(graph, [&] {
      const Value number = graph.add_input("", {DType::I64, {}});
      Items arguments;
      for (const ItemType& type : types) arguments.push_back(add_argument(graph, type));
      return trip(ops::read_sizes(number, plain_sizes).front(), arguments);
    });
    if (body.results.size() <= carried.size()) throw model_error("its body has too few outputs");
    const std::span next = std::span(body.results).subspan(1);

    const ops::LocalSymbols locals(body.region, initial);
    bool is_covered = true;
    for (size_t i = 0; i < types.size(); ++i) {
      ItemType wider = either(types[i], outside(type_of(next[i]), locals));
      is_covered &= same(wider, types[i]);
      types[i] = std::move(wider);
    }
    if (!is_covered) continue;

    Region region = body.finish(graph, [&] {
      Values results = carriers(graph, next, types);
      results.insert(results.begin(), as_condition(body.results.front()));
      for (const Item& item : next.subspan(types.size())) {
        if (!item.is_tensor()) throw unsupported_error("a scan output must be a tensor of one rank");
        results.push_back(item.value);
      }
      return results;
    });
    return carried_items(ops::repeat(limit, condition, initial, std::move(region)), types);
  }
}

Value slice_at(Value x, int64_t axis, const Dim& position) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + normalise_axis(axis, x.rank()));
  if (!x.dim(axis).is(0)) return ops::reshape(ops::slice_axis(x, axis, position, 1), shape);
  return ops::broadcast(idioms::zero_of(x.builder(), x.dtype()), shape);
}

}  // namespace ferrule
