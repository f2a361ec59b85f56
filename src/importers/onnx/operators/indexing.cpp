// Reads and writes at positions that come from data.
#include "ops/indexing.h"

#include "importers/common/indexing.h"
#include "importers/onnx/operators/building_blocks.h"
#include "importers/onnx/operators/strings.h"
#include "ops/broadcast.h"

namespace ferrule::onnx {
namespace {

using ops::cast;

Value convert_gather(const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", 0);
  return ops::gather(x, ops::check_indices(node.input(1), x.dim(axis)), axis);
}

Value convert_gather_elements(const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", 0);
  return ops::gather_elements(x, ops::check_element_indices(node.input(1), x.dim(axis)), axis);
}

/// Their length decides a rank, so it must be known.
Value index_tuples(const NodeContext& node) {
  node.known_size(node.input(1).dim(-1), "the length of an index tuple");
  return node.input(1);
}

Value convert_gather_nd(const NodeContext& node) {
  return idioms::gather_nd(node.input(0), index_tuples(node), node.integer("batch_dims", 0));
}

std::string reduction_of(const NodeContext& node) {
  const std::string reduction = node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  return reduction == "none" ? "replace" : reduction;
}

Value convert_scatter_elements(const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", 0);
  return idioms::scatter(x, ops::check_element_indices(node.input(1), x.dim(axis)), node.input(2), axis,
                         reduction_of(node));
}

Value convert_scatter_nd(const NodeContext& node) {
  return idioms::scatter_nd(node.input(0), index_tuples(node), node.input(2), reduction_of(node));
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

Dim true_count(const NodeContext& node, Value mask) { return node.size(idioms::count_true(mask), plain_sizes); }

Value convert_compress(const NodeContext& node) {
  const Value x = node.has("axis") ? node.input(0) : idioms::flattened(node.input(0));
  const int64_t axis = node.integer("axis", 0);
  ops::require_rank(node.input(1), 1, "the condition");
  const Value chosen = idioms::true_positions(node.input(1), true_count(node, node.input(1)));
  return ops::gather(x, ops::check_indices(chosen, x.dim(axis)), axis);
}

Value convert_non_zero(const NodeContext& node) {
  const Value x = node.input(0);
  const Value mask =
      x.dtype() == DType::String ? ~equal_strings(x, zero_of(node.graph(), x.dtype())) : cast(x, DType::Bool);
  return idioms::non_zero(mask, true_count(node, mask));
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
