#include "importers/onnx/operators/building_blocks.h"
#include "importers/onnx/operators/nn_window.h"
#include "importers/onnx/operators/quantization.h"
#include "ops/nn/activation.h"
#include "ops/nn/common.h"
#include "ops/nn/conv.h"
#include "ops/nn/patches.h"
#include "ops/quantization.h"

namespace ferrule::onnx {
namespace {

using namespace ops;

/// With the taps that `kernel_shape` promises, if it is there.
Value checked_weights(const NodeContext& node, Value weights) {
  const Shape taps = to_shape(node.integers("kernel_shape"));
  return taps.empty() ? weights : with_shape(weights, joined({{weights.dim(0), weights.dim(1)}, taps}), "the weights");
}

Value convolution(const NodeContext& node, Value x, Value weights, Value bias) {
  weights = checked_weights(node, weights);
  return conv({sliding(node, x, spatial_shape(weights)), node.integer("group", 1)}, x, weights, bias);
}

Value convert_conv(const NodeContext& node) {
  return convolution(node, node.input(0), node.input(1), node.optional_input(2));
}

/// A quantisation parameter, for the whole tensor or for each entry of one axis.
Value spread(Value parameter, int64_t axis, int64_t rank) {
  return product(parameter.shape()).is(1) ? as_scalar(parameter) : along_axis(parameter, axis, rank);
}

Value less_zero_point(Value x, Value zero_point, int64_t axis) {
  return centred(x, zero_point ? spread(zero_point, axis, x.rank()) : zero_point);
}

Value convert_conv_integer(const NodeContext& node) {
  const Value x = less_zero_point(node.input(0), node.optional_input(2), 1);
  return convolution(node, x, less_zero_point(node.input(1), node.optional_input(3), 0), {});
}

/// The spatial size that the node asks for, or none if `pads` decides it.
Shape requested_shape(const NodeContext& node, const std::vector<WindowAxis>& axes) {
  if (const size_t listed = node.integers("output_shape").size(); listed > 0) {
    // Older exporters list the batch and the channels too.
    const Axes sizes = window_list(node, "output_shape", listed == axes.size() + 2 ? listed : axes.size(), 0);
    return to_shape(std::span(sizes).last(axes.size()));
  }
  Shape shape;
  if (!same_padding(node)) return shape;
  for (const WindowAxis& axis : axes) shape.push_back(axis.input * axis.stride);
  return shape;
}

Value convert_conv_transpose(const NodeContext& node) {
  const Value x = node.input(0);
  const Value weights = checked_weights(node, node.input(1));
  const Shape space = spatial_shape(x);
  ConvTranspose settings{explicit_sliding(node, space.size()), node.integer("group", 1)};
  const std::vector<WindowAxis> axes = settings.over(space, spatial_shape(weights));
  const Shape requested = requested_shape(node, axes);
  const Axes extra = window_list(node, "output_padding", axes.size(), 0);

  for (size_t i = 0; i < axes.size(); ++i) {
    if (requested.empty()) {
      settings.after[i] = settings.after[i] - extra[i];
      continue;
    }
    // A result that is to be longer than the windows reach grows at its end.
    const Dim surplus = (axes[i].input - 1) * axes[i].stride + axes[i].span() - requested[i];
    settings.pad_evenly(i, loop::max(surplus + extra[i], 0), same_padding(node).value_or(Sliding::OddPad::Before));
    settings.after[i] = surplus - settings.before[i];
  }
  return conv_transpose(std::move(settings), x, weights, node.optional_input(2));
}

Value convert_deform_conv(const NodeContext& node) {
  const Value x = node.input(0);
  const Conv settings{explicit_sliding(node, spatial_shape(x).size()), node.integer("group", 1)};
  return deformable_conv(settings, node.integer("offset_group", 1), x, checked_weights(node, node.input(1)),
                         node.input(2), node.optional_input(4), node.optional_input(3));
}

Value convert_col2im(const NodeContext& node) {
  const Shape space = node.sizes(node.input(1), plain_sizes);
  const Shape taps = node.sizes(node.input(2), {1, loop::max_size});
  if (space.empty()) throw model_error("`image_shape` is empty");
  return fold_patches(explicit_sliding(node, space.size()), node.input(0), space, taps);
}

Values convert_causal_conv_with_state(const NodeContext& node) {
  const Value x = node.input(0);
  const Value weights = node.input(1);
  require_rank(x, 3, "the input");
  const Sliding steps{{1}, {node.integer("dilation", 1)}, {0}, {0}};
  const Dim history = steps.over(spatial_shape(x), spatial_shape(weights)).front().span() - 1;
  const Value past = node.optional_input(3);
  const Value all = past ? concat({with_shape(past, {x.dim(0), x.dim(1), history}, "the state"), x}, 2)
                         : pad(x, {0, 0, history}, {0, 0, 0}, scalar_like(x, 0));

  // A window cannot give no result at all, so an input that may be empty gets one position more for a while.
  const Value long_enough = pad(all, {0, 0, 0}, {0, 0, loop::max(1 - x.dim(2), 0)}, scalar_like(x, 0));
  const Conv depthwise{steps, node.known_size(weights.dim(0), "the number of channels")};
  const Value y = slice_axis(conv(depthwise, long_enough, weights, node.optional_input(2)), 2, 0, x.dim(2));
  const bool is_activated = node.choice("activation", {"none", "silu", "swish"}) != "none";
  return {is_activated ? swish(y) : y, slice_axis(all, 2, x.dim(2), history)};
}

}  // namespace

Value qlinear_conv(const NodeContext& node, Value x) {
  x = less_zero_point(x, node.input(2), 1);
  const Value sums = convolution(node, x, less_zero_point(node.input(3), node.input(5), 0), node.optional_input(8));
  return requantized(sums, node.input(1) * node.input(4) / node.input(6), 1, node.input(7));
}

void add_nn_convolution_converters(ConverterTable& table) {
  table.add("CausalConvWithState", 27, convert_causal_conv_with_state);
  table.add("Col2Im", 18, convert_col2im);
  table.add("Conv", 1, convert_conv);
  table.add("ConvInteger", 10, convert_conv_integer);
  table.add("ConvTranspose", 1, convert_conv_transpose);
  table.add("DeformConv", 19, convert_deform_conv);
  table.add("QLinearConv", 10, [](const NodeContext& node) { return qlinear_conv(node, node.input(0)); });
}

}  // namespace ferrule::onnx
