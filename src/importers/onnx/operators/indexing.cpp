// Reads and writes at positions that come from data.
#include "ops/indexing.h"

#include "importers/onnx/operators/building_blocks.h"
#include "importers/onnx/operators/strings.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/non_zero.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

using ops::cast;
using ops::reshape;

Value convert_gather(const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", 0);
  return ops::gather(x, ops::check_indices(node.input(1), x.dim(axis)), axis);
}

Value convert_gather_elements(const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", 0);
  return ops::gather_elements(x, ops::check_indices(node.input(1), x.dim(axis)), axis);
}

/// What the index tuples of GatherND and ScatterND pick: `x` with the axes that they index merged into its first, and
/// one position on that axis for each tuple.
struct Rows {
  Value all;
  Value chosen;
};

Rows rows_of(const NodeContext& node, Value x, Value tuples, int64_t batch_rank) {
  const int64_t length = node.known_size(tuples.dim(-1), "the length of an index tuple");
  if (batch_rank < 0 || batch_rank >= tuples.rank() || length > x.rank() - batch_rank) {
    throw model_error("indices of shape {} with {} batch axes do not fit the shape {}", to_string(tuples.shape()),
                      batch_rank, to_string(x.shape()));
  }
  const int64_t end = batch_rank + length;
  tuples = ops::with_shape(
      tuples, ops::joined({sizes_between(x, 0, batch_rank), sizes_between(tuples, batch_rank, tuples.rank())}),
      "the indices");
  Value row;
  for (int64_t axis = 0; axis < end; ++axis) {
    const Value index = axis < batch_rank
                            ? positions(tuples, axis)
                            : ops::check_indices(ops::slice_axis(tuples, -1, axis - batch_rank, 1), x.dim(axis));
    row = row ? row * ops::size_value(node.graph(), x.dim(axis)) + index : index;
  }
  row = row ? ops::squeeze(row, {-1}) : zero_of(node.graph(), DType::I64);
  return {reshape(x, ops::joined({{product(sizes_between(x, 0, end))}, sizes_between(x, end, x.rank())})),
          ops::broadcast(row, sizes_between(tuples, 0, tuples.rank() - 1))};
}

Value convert_gather_nd(const NodeContext& node) {
  const Rows rows = rows_of(node, node.input(0), node.input(1), node.integer("batch_dims", 0));
  return ops::gather(rows.all, rows.chosen, 0);
}

/// The mean of each element and its updates. Integers round down.
Value scatter_mean(Value x, Value indices, Value updates, int64_t axis) {
  const auto sum = [&](Value own, Value others) { return ops::scatter(own, indices, others, axis, "add"); };
  const DType wide = is_float(x.dtype()) ? DType::F64 : is_signed(x.dtype()) ? DType::I64 : DType::U64;
  const Value one = ops::scalar(x.builder(), wide, 1);
  const Value count = sum(ops::broadcast(one, x.shape()), ops::broadcast(one, updates.shape()));
  // Each term is divided before it is added, so that the sum cannot overflow.
  const Value update_count = ops::gather_elements(count, indices, axis);
  const auto sum_of_shares = [&](auto divide) {
    return sum(divide(cast(x, wide), count), divide(cast(updates, wide), update_count));
  };
  if (is_float(wide)) return cast(sum_of_shares([](Value a, Value b) { return a / b; }), x.dtype());
  return cast(sum_of_shares(floor_div) + floor_div(sum_of_shares(floor_mod), count), x.dtype());
}

Value scatter_reducing(const NodeContext& node, Value x, Value indices, Value updates, int64_t axis) {
  std::string reduction = node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction == "mean") return scatter_mean(x, indices, updates, axis);
  if (x.dtype() == DType::Bool && reduction == "add") reduction = "max";
  if (x.dtype() == DType::Bool && reduction == "mul") reduction = "min";
  return ops::scatter(x, indices, updates, axis, reduction == "none" ? "replace" : reduction);
}

Value convert_scatter_elements(const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", 0);
  return scatter_reducing(node, x, ops::check_indices(node.input(1), x.dim(axis)), node.input(2), axis);
}

Value convert_scatter_nd(const NodeContext& node) {
  const Value x = node.input(0);
  const Rows rows = rows_of(node, x, node.input(1), 0);
  const Shape row = sizes_between(rows.all, 1, rows.all.rank());
  Value updates = ops::with_shape(node.input(2), ops::joined({rows.chosen.shape(), row}), "the updates");
  const Dim count = product(rows.chosen.shape());
  updates = reshape(updates, ops::joined({{count}, row}));
  const Value indices =
      ops::broadcast(ops::along_axis(reshape(rows.chosen, {count}), 0, updates.rank()), updates.shape());
  return reshape(scatter_reducing(node, rows.all, indices, updates, 0), x.shape());
}

Value convert_tensor_scatter(const NodeContext& node) {
  const Value cache = node.input(0);
  const int64_t axis = normalise_axis(node.integer("axis", -2), cache.rank());
  if (axis == 0) throw model_error("the sequence axis cannot be the batch axis");
  Shape shape = cache.shape();
  shape[axis] = node.input(1).dim(axis);
  const Value update = ops::with_shape(node.input(1), shape, "the update");

  Value target = positions(update, axis);
  if (const Value starts = node.optional_input(2)) {
    target = target + ops::along_axis(ops::with_shape(starts, {shape[0]}, "the write indices"), 0, cache.rank());
  }
  const bool is_circular = node.choice("mode", {"linear", "circular"}) == "circular";
  target = is_circular ? floor_mod(target, ops::size_value(node.graph(), cache.dim(axis)))
                       : check_positions(target, cache.dim(axis));
  return ops::scatter(cache, ops::broadcast(target, shape), update, axis);
}

Value flattened(Value x) { return reshape(x, {product(x.shape())}); }

/// The coordinates at which a tensor of bools is true, as [axes, count].
Value true_coordinates(const NodeContext& node, Value mask) {
  return ops::non_zero(mask, node.size(ops::reduce_sum(cast(flattened(mask), DType::I64), {0}), plain_sizes));
}

Value convert_compress(const NodeContext& node) {
  const Value x = node.has("axis") ? node.input(0) : flattened(node.input(0));
  const int64_t axis = node.integer("axis", 0);
  ops::require_rank(node.input(1), 1, "the condition");
  return ops::gather(x, ops::check_indices(flattened(true_coordinates(node, node.input(1))), x.dim(axis)), axis);
}

Value convert_non_zero(const NodeContext& node) {
  const Value x = node.input(0);
  const Value mask =
      x.dtype() == DType::String ? ~equal_strings(x, zero_of(node.graph(), x.dtype())) : cast(x, DType::Bool);
  return true_coordinates(node, mask);
}

}  // namespace

void add_indexing_converters(ConverterTable& table) {
  table.add("Compress", 9, convert_compress);
  table.add("Gather", 1, convert_gather);
  table.add("GatherElements", 11, convert_gather_elements);
  table.add("GatherND", 11, convert_gather_nd);
  table.add("NonZero", 9, convert_non_zero);
  table.add("Scatter", 9, convert_scatter_elements);
  table.add("ScatterElements", 11, convert_scatter_elements);
  table.add("ScatterND", 11, convert_scatter_nd);
  table.add("TensorScatter", 24, convert_tensor_scatter);
}

}  // namespace ferrule::onnx
