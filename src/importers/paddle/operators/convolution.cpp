// Convolutions, and the windows that they read.
#include "importers/paddle/operators/images.h"
#include "importers/paddle/operators/quantization.h"
#include "loop/simplify.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/nn/conv.h"
#include "ops/nn/patches.h"

namespace ferrule::paddle {
namespace {

Value convolve(const NodeContext& node, Value x) {
  const Value weights = weights_for(node.input("Input"), node.input("Filter"));
  return ops::conv({sliding(node, x, ops::spatial_shape(weights)), node.integer("groups", 1)}, x, weights,
                   node.optional_input("Bias"));
}

Value convolve_transposed(const NodeContext& node, Value x) {
  const Value weights = node.input("Filter");
  const Shape taps = ops::spatial_shape(weights);
  ops::ConvTranspose settings{sliding(node, x, taps), node.integer("groups", 1)};
  const std::vector<ops::WindowAxis> axes = settings.over(ops::spatial_shape(x), taps);
  const Shape requested = node.sizes("output_size");
  if (!requested.empty() && requested.size() != axes.size()) {
    throw model_error("\"output_size\" must have {} entries", axes.size());
  }
  const Axes extra = per_axis(node, "output_padding", 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim whole = (axes[i].input - 1) * axes[i].stride + axes[i].span();
    settings.after[i] =
        loop::simplify(requested.empty() ? axes[i].after - extra[i] : whole - axes[i].before - requested[i]);
  }
  return ops::conv_transpose(std::move(settings), x, weights, node.optional_input("Bias"));
}

Value convert_deformable_conv(const NodeContext& node) {
  const Value x = node.input("Input");
  const Value weights = node.input("Filter");
  return ops::deformable_conv({sliding(node, x, ops::spatial_shape(weights)), node.integer("groups", 1)},
                              node.integer("deformable_groups", 1), x, weights, node.input("Offset"),
                              node.optional_input("Mask"), {});
}

/// im2col, which gives [batch, channels * taps, windows]. Its paddings are top, left, bottom and right.
Value convert_unfold(const NodeContext& node) {
  Value x = node.input();
  ops::require_rank(x, 4, "the input");
  const Shape pads = node.sizes("paddings");
  if (pads.size() != 4) throw model_error("it has {} pads for 2 axes", pads.size());
  x = ops::pad(x, ops::joined({Shape(2, 0), {pads[0], pads[1]}}), ops::joined({Shape(2, 0), {pads[2], pads[3]}}),
               ops::scalar_like(x, 0));
  const ops::Sliding settings{per_axis(node, "strides", 1), per_axis(node, "dilations", 1), Shape(2, 0), Shape(2, 0)};
  const auto axes = settings.over(ops::spatial_shape(x), to_shape(per_axis(node, "kernel_sizes", 1)));
  for (const int64_t axis : {1, 0}) x = ops::gather(x, ops::tap_positions(node.graph(), axes[axis]), axis + 2);
  x = ops::transpose(x, {0, 1, 3, 5, 2, 4});
  return ops::reshape(x, {x.dim(0), x.dim(1) * x.dim(2) * x.dim(3), x.dim(4) * x.dim(5)});
}

}  // namespace

void add_convolution_converters(ConverterTable& table) {
  table.add("conv2d conv3d depthwise_conv2d", "Input Filter", "Output", image_layer(convolve));
  table.add("conv2d_transpose conv3d_transpose depthwise_conv2d_transpose", "Input Filter output_size", "Output",
            image_layer(convolve_transposed));
  table.add({"deformable_conv", "deformable_conv deformable_conv_v1"}, "Input Offset Filter Mask", "Output",
            convert_deformable_conv);
  table.add("unfold", "X", "Y", convert_unfold);
}

}  // namespace ferrule::paddle
