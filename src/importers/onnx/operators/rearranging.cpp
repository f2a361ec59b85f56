// Operators that put elements in another order, repeat them or blank them out.
#include <algorithm>

#include "importers/common/indexing.h"
#include "importers/onnx/operators/building_blocks.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"

namespace ferrule::onnx {
namespace {

using ops::reshape;
using ops::transpose;

Value convert_transpose(const NodeContext& node) {
  const Value x = node.input(0);
  Axes reversed = all_axes(x.rank());
  std::ranges::reverse(reversed);
  return transpose(x, node.integers("perm", reversed));
}

Value convert_tile(const NodeContext& node) {
  const Value x = node.input(0);
  return idioms::tiled(x, node.sizes(ops::with_shape(node.input(1), {x.rank()}, "the repeats"), plain_sizes));
}

/// The sizes that DepthToSpace and SpaceToDepth work with.
struct Blocks {
  Dim batch;
  Dim channels;
  Dim height;
  Dim width;
  int64_t side;
  bool is_depth_outermost;  ///< Whether the channels are [depth, side, side], or else [side, side, depth].
};

Blocks blocks_of(const NodeContext& node) {
  const Value x = node.input(0);
  ops::require_rank(x, 4, "the input");
  const int64_t side = node.integer("blocksize");
  if (side < 1 || side > UINT16_MAX) {
    throw model_error("the block size is {}, and must be from 1 to {}", side, UINT16_MAX);
  }
  return {x.dim(0), x.dim(1), x.dim(2), x.dim(3), side, node.choice("mode", {"DCR", "CRD"}) == "CRD"};
}

Value convert_depth_to_space(const NodeContext& node) {
  const auto [batch, channels, height, width, side, is_depth_outermost] = blocks_of(node);
  const Dim depth = loop::floor_div(channels, side * side);
  const Value x = node.input(0);
  const Value spread = is_depth_outermost ? transpose(ops::split_axis(x, 1, {depth, side, side}), {0, 1, 4, 2, 5, 3})
                                          : transpose(ops::split_axis(x, 1, {side, side, depth}), {0, 3, 4, 1, 5, 2});
  return reshape(spread, {batch, depth, height * side, width * side});
}

Value convert_space_to_depth(const NodeContext& node) {
  const auto [batch, channels, height, width, side, is_depth_outermost] = blocks_of(node);
  const Dim rows = loop::floor_div(height, side);
  const Dim columns = loop::floor_div(width, side);
  const Value blocks = reshape(node.input(0), {batch, channels, rows, side, columns, side});
  const Value stacked = transpose(blocks, is_depth_outermost ? Axes{0, 1, 3, 5, 2, 4} : Axes{0, 3, 5, 1, 2, 4});
  return reshape(stacked, {batch, channels * (side * side), rows, columns});
}

Value convert_reverse_sequence(const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t batch_axis = node.integer("batch_axis", 1);
  const int64_t time_axis = node.integer("time_axis", 0);
  ops::normalise_axes({batch_axis, time_axis}, x.rank());
  const Value lengths = ops::with_shape(node.input(1), {x.dim(batch_axis)}, "the lengths");
  const Value length = ops::along_axis(check_positions(lengths, x.dim(time_axis) + 1), batch_axis, x.rank());
  const Value time = positions(x, time_axis);
  const Value source = ops::select(time < length, length - 1 - time, time);
  return ops::gather_elements(x, ops::broadcast(source, x.shape()), time_axis);
}

Value convert_trilu(const NodeContext& node) {
  const Value x = node.input(0);
  const Value diagonal = node.optional_input(1) ? as_scalar(node.input(1)) : zero_of(node.graph(), DType::I64);
  const Value offset = positions(x, -1) - positions(x, -2);
  return ops::select(node.flag("upper", true) ? offset >= diagonal : offset <= diagonal, x,
                     zero_of(node.graph(), x.dtype()));
}

}  // namespace

void add_rearranging_converters(ConverterTable& table) {
  table.add("DepthToSpace", 1, convert_depth_to_space);
  table.add("ReverseSequence", 10, convert_reverse_sequence);
  table.add("SpaceToDepth", 1, convert_space_to_depth);
  table.add("Tile", 6, convert_tile);
  table.add("Transpose", 1, convert_transpose);
  table.add("Trilu", 14, convert_trilu);
}

}  // namespace ferrule::onnx
