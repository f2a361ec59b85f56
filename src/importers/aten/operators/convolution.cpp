#include "importers/aten/operators/shared.h"
#include "ops/nn/conv.h"

namespace ferrule::aten {
namespace {

using namespace ops;

Values convolution(Call node, bool is_transposed) {
  const DType dtype = node.result_dtype();
  const Value weights = node.tensor("weight", dtype);
  const Value bias = node.has("bias") ? node.tensor("bias", dtype) : Value();
  const Shape taps = spatial_shape(weights);
  const int64_t rank = std::ssize(taps);
  const Shape padding = to_shape(node.per_axis("padding", rank, {0}));
  Sliding sliding{node.per_axis("stride", rank, {1}), node.per_axis("dilation", rank, {1}), padding, padding};
  const int64_t groups = node.integer("groups", 1);
  return with_batch(node.tensor("input", dtype), rank, [&](Value x) -> Values {
    if (node.text("padding") == "same") sliding.pad_to_same(spatial_shape(x), taps, Sliding::OddPad::After);
    if (!is_transposed) return {conv({sliding, groups}, x, weights, bias)};
    const Axes extra = node.per_axis("output_padding", rank, {0});
    for (int64_t axis = 0; axis < rank; ++axis) sliding.after[axis] = sliding.after[axis] - extra[axis];
    return {conv_transpose({sliding, groups}, x, weights, bias)};
  });
}

}  // namespace

void add_convolution_converters(ConverterTable& table) {
  table.add("convolution conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding",
            [](Call node) { return convolution(node, node.flag("transposed")); });
  table.add("conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
            [](Call node) { return convolution(node, /*is_transposed=*/true); });
}

}  // namespace ferrule::aten
