// Reading and writing at positions that come from data.
#include "importers/common/indexing.h"

#include <algorithm>
#include <cmath>

#include "importers/aten/operators/shared.h"
#include "ops/indexing.h"
#include "ops/reduction.h"

namespace ferrule::aten {
namespace {

using namespace ops;

/// Only subscripts count from the end in PyTorch. For the other operators a negative index is moved out of range.
Value without_negatives(Value indices, const Dim& size) {
  indices = cast(indices, DType::I64);
  return select(indices < 0.0, indices - size_value(indices.builder(), size), indices);
}

Value rows_at(Value x, Value indices, int64_t axis) {
  return gather(x, check_indices(without_negatives(indices, x.dim(axis)), x.dim(axis)), axis);
}

Value element_indices(Call node, const Dim& size) {
  return check_element_indices(without_negatives(at_least_vector(node.tensor("index")), size), size);
}

/// What a list of subscripts picks. The axes that they index are merged into one.
struct Selection {
  Axes order;      ///< The permutation that brings those axes together.
  Shape permuted;  ///< The shape after it.
  Value merged;
  int64_t axis = 0;  ///< Of `merged`.
  Value positions;   ///< On that axis.

  Selection(Value x, const Values& subscripts) {
    Axes indexed;
    Values indices;
    int64_t next = 0;
    for (const Value subscript : subscripts) {
      const bool is_mask = subscript && (subscript.dtype() == DType::Bool || subscript.dtype() == DType::U8);
      const Value coordinates = is_mask ? idioms::non_zero(cast(subscript, DType::Bool)) : Value();
      for (int64_t i = 0; i < (is_mask ? subscript.rank() : 1); ++i, ++next) {
        require_axis(next, x.rank());
        if (!subscript) continue;
        indexed.push_back(next);
        indices.push_back(is_mask ? entry(coordinates, 0, i) : check_indices(subscript, x.dim(next)));
      }
    }
    if (indexed.empty()) throw unsupported_error("it indexes no axis");
    // As in NumPy, the picked elements come first unless the indexed axes are neighbours.
    const int64_t count = std::ssize(indexed);
    axis = indexed.back() - indexed.front() + 1 == count ? indexed.front() : 0;
    order = all_axes(x.rank());
    std::erase_if(order, [&](int64_t each) { return std::ranges::count(indexed, each) > 0; });
    order.insert(order.begin() + axis, indexed.begin(), indexed.end());
    for (int64_t i = 0; i < count; ++i) {
      positions = i == 0 ? indices[i] : positions * size_value(x.builder(), x.dim(indexed[i])) + indices[i];
    }
    x = transpose(x, order);
    permuted = x.shape();
    merged = reshape(x, joined({idioms::sizes_between(x, 0, axis),
                                {product(idioms::sizes_between(x, axis, axis + count))},
                                idioms::sizes_between(x, axis + count, x.rank())}));
  }

  Value read() const { return gather(merged, positions, axis); }

  Value written(Value values, const std::string& combine) const {
    const Shape before = idioms::sizes_between(merged, 0, axis);
    const Shape after = idioms::sizes_between(merged, axis + 1, merged.rank());
    const Shape picked = joined({before, positions.shape(), after});
    while (values.rank() > std::ssize(picked)) values = squeeze(values, {0});
    const Value updates = reshape(broadcast(values, picked), joined({before, {product(positions.shape())}, after}));
    const Value places = broadcast(along_axis(idioms::flattened(positions), axis, merged.rank()), updates.shape());
    return transpose(reshape(idioms::scatter(merged, places, updates, axis, combine), permuted),
                     inverse_permutation(order));
  }
};

Value convert_index_put(Call node) {
  const Value x = node.tensor();
  const Values subscripts = node.tensors("indices");
  const Value values = node.tensor("values", x.dtype());
  const bool accumulates = node.flag("accumulate");
  const Value mask = subscripts.size() == 1 ? subscripts.front() : Value();
  if (mask && mask.dtype() == DType::Bool && mask.rank() <= x.rank() && !accumulates && all_are(values.shape(), 1)) {
    return select(reshape(mask, joined({mask.shape(), Shape(x.rank() - mask.rank(), 1)})), reshape(values, {}), x);
  }
  return Selection(x, subscripts).written(values, accumulates ? "add" : "replace");
}

Value convert_index_copy(Call node) {
  const Value x = at_least_vector(node.tensor());
  const int64_t axis = axis_of(node, x);
  Values subscripts(axis);
  subscripts.push_back(without_negatives(at_least_vector(node.tensor("index")), x.dim(axis)));
  return Selection(x, subscripts).written(at_least_vector(node.tensor("source")), "replace");
}

Value convert_index_select(Call node) {
  const Value x = at_least_vector(node.tensor());
  return rows_at(x, at_least_vector(node.tensor("index")), axis_of(node, x));
}

Value convert_gather(Call node) {
  const Value x = at_least_vector(node.tensor());
  const int64_t axis = axis_of(node, x);
  const Value index = at_least_vector(node.tensor("index"));
  if (product(index.shape()).is(0)) return broadcast(scalar_like(x, 0), index.shape());
  return gather_elements(x, element_indices(node, x.dim(axis)), axis);
}

/// What leaves the first update of an element as it is.
Value neutral_for(Value x, const std::string& combine) {
  const auto function = combine == "mul"   ? loop::Operation::Mul
                        : combine == "max" ? loop::Operation::Max
                        : combine == "min" ? loop::Operation::Min
                                           : loop::Operation::Add;
  return from_contents(x.builder(), x.dtype(), {identity_element(function, x.dtype())}, {});
}

Value scattered(Call node, std::string combine) {
  Value x = at_least_vector(node.tensor());
  if (product(node.tensor("index").shape()).is(0)) return x;
  const int64_t axis = axis_of(node, x);
  const Value indices = element_indices(node, x.dim(axis));
  const auto everywhere = [&](Value number) { return broadcast(number, indices.shape()); };
  // The source may be larger than the index.
  const Value updates = node.has("value") ? everywhere(node.tensor("value", x.dtype()))
                                          : slice(at_least_vector(node.tensor("src", x.dtype())),
                                                  Shape(indices.rank(), 0), indices.shape(), Shape(indices.rank(), 1));
  if (node.flag("include_self", true)) return idioms::scatter(x, indices, updates, axis, std::move(combine));

  x = scatter(x, indices, everywhere(neutral_for(x, combine)), axis);
  if (combine != "mean") return idioms::scatter(x, indices, updates, axis, std::move(combine));
  const Value sum = scatter(widened(x), indices, widened(updates), axis, "add");
  const Value count =
      max(scatter(broadcast(scalar_like(sum, 0), x.shape()), indices, everywhere(scalar_like(sum, 1)), axis, "add"), 1);
  return is_float(sum.dtype()) ? sum / count : idioms::floor_div(sum, count);
}

Value convert_scatter(Call node) {
  static const std::map<std::string, std::string> combinations = {{"", "replace"},     {"sum", "add"},  {"add", "add"},
                                                                  {"multiply", "mul"}, {"prod", "mul"}, {"amax", "max"},
                                                                  {"amin", "min"},     {"mean", "mean"}};
  const auto found = combinations.find(node.text("reduce"));
  if (found == combinations.end()) throw model_error("there is no reduction \"{}\"", node.text("reduce"));
  return scattered(node, found->second);
}

Value convert_masked_scatter(Call node) {
  const Shape shape = broadcast_shape(node.tensor().shape(), node.tensor("mask").shape());
  const Value x = idioms::flattened(broadcast(node.tensor(), shape));
  const Value mask = idioms::flattened(broadcast(node.tensor("mask", DType::Bool), shape));
  const Value source = idioms::flattened(node.tensor("source"));
  // One more element in front serves the positions that the mask leaves out, even if the source is empty.
  const Value padded_source = pad(source, {int64_t{1}}, {int64_t{0}}, scalar_like(source, 0));
  const Value counts = scan(loop::Operation::Add, cast(mask, DType::I64), 0);
  return reshape(select(mask, gather(padded_source, check_indices(counts, padded_source.dim(0)), 0), x), shape);
}

/// The other results serve only training.
Value convert_embedding_bag(Call node) {
  enum Mode : uint8_t { Sum, Mean, Max };
  GraphBuilder& graph = node.graph();
  const Value indices = node.tensor("indices", DType::I64);
  const Value offsets = node.tensor("offsets", DType::I64);
  require_rank(indices, 1, "the indices");
  require_rank(offsets, 1, "the offsets");
  const Value rows = widened(rows_at(node.tensor("weight"), indices, 0));
  require_rank(rows, 2, "the weight");
  const Dim bags = offsets.dim(0) - (node.flag("include_last_offset") ? 1 : 0);
  const auto filled = [&](DType dtype, double number, Shape shape) {
    return broadcast(scalar(graph, dtype, number), std::move(shape));
  };
  // An index's bag is one less than the number of offsets at or before it. Padding goes to a spare bag at the end.
  const Value starts = scatter(filled(DType::I64, 0, {indices.dim(0) + 1}), check_indices(offsets, indices.dim(0) + 1),
                               filled(DType::I64, 1, offsets.shape()), 0, "add");
  const Value own_bag = slice_axis(scan(loop::Operation::Add, starts, 0), 0, 0, indices.dim(0)) - 1;
  const Value is_padding = equal(indices, size_value(graph, node.size("padding_idx", -1)));
  const Value bag = unsqueeze(select(is_padding, size_value(graph, bags), own_bag), {1});
  const auto combined = [&](Value updates, double start, const char* combine) {
    const Value all = filled(updates.dtype(), start, {bags + 1, updates.dim(1)});
    return slice_axis(scatter(all, broadcast(bag, updates.shape()), updates, 0, combine), 0, 0, bags);
  };
  const int64_t mode = node.integer("mode", Sum);
  if (mode == Sum) {
    const bool is_weighted = node.has("per_sample_weights");
    return combined(is_weighted ? rows * unsqueeze(node.tensor("per_sample_weights", rows.dtype()), {1}) : rows, 0,
                    "add");
  }
  const Value counts = combined(filled(rows.dtype(), 1, bag.shape()), 0, "add");
  return select(counts > 0.0, mode == Mean ? combined(rows, 0, "add") / counts : combined(rows, -INFINITY, "max"), 0.0);
}

Value convert_nonzero(Call node) {
  const Value coordinates = transpose(idioms::non_zero(at_least_vector(node.tensor(0, DType::Bool))), {1, 0});
  return slice_axis(coordinates, 1, 0, node.tensor().rank());
}

Value convert_masked_select(Call node) {
  const Shape shape = broadcast_shape(node.tensor().shape(), node.tensor("mask").shape());
  const Value mask = idioms::flattened(broadcast(node.tensor("mask", DType::Bool), shape));
  return gather(idioms::flattened(broadcast(node.tensor(), shape)), idioms::true_positions(mask), 0);
}

}  // namespace

void add_indexing_converters(ConverterTable& table) {
  table.add("index.Tensor _unsafe_index.Tensor",
            [](Call node) { return Selection(node.tensor(), node.tensors("indices")).read(); });
  table.add("index_put", convert_index_put);
  table.add("index_copy", convert_index_copy);
  table.add("index_select", convert_index_select);
  table.add("embedding", [](Call node) { return rows_at(node.tensor("weight"), node.tensor("indices"), 0); });
  table.add("_embedding_bag _embedding_bag_forward_only", convert_embedding_bag);
  table.add("gather", convert_gather);
  table.add("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two", convert_scatter);
  table.add("scatter_add", [](Call node) { return scattered(node, "add"); });
  table.add("masked_scatter", convert_masked_scatter);
  table.add("masked_select", convert_masked_select);
  table.add("nonzero", convert_nonzero);
}

}  // namespace ferrule::aten
