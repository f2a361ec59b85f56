#include "ops/nn/conv.h"

#include "graph/define_op.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"

namespace ferrule::ops {
namespace {

/// One axis of a transposed convolution, as an ordinary one. The result's position q * stride + phase comes from a
/// window at q that has its own weights for each phase, so no zeros are stuffed into the input.
struct PhasedAxis {
  WindowAxis original;

  /// With a single phase the ordinary convolution can do the dilating. Otherwise the weights are spread out.
  int64_t dilation() const { return original.stride == 1 ? original.dilation : 1; }
  int64_t spread() const { return original.stride == 1 ? 1 : original.dilation; }
  Dim taps() const { return loop::floor_div((original.taps - 1) * spread(), original.stride) + 1; }
  Dim reach() const { return (taps() - 1) * dilation(); }

  /// No more padding than the positions that survive the cut need.
  Dim before() const { return loop::max(reach() - loop::floor_div(original.before, original.stride), 0); }
  Dim after() const { return loop::max(loop::ceil_div(original.span() - original.after, original.stride) - 1, 0); }
  Dim first_kept() const { return original.before - (reach() - before()) * original.stride; }
  Dim kept() const {
    return (original.input - 1) * original.stride + original.span() - original.before - original.after;
  }

  /// Turns one axis of taps into [phase, tap], reversed, with zeros where a phase has no tap.
  Value split_into_phases(Value weights, int64_t axis) const {
    GraphBuilder& graph = weights.builder();
    const Value steps = size_value(graph, taps() - 1) - iota(graph, taps());
    const Value offset = unsqueeze(iota(graph, original.stride), {1}) + steps * size_value(graph, original.stride);
    const Value tap = offset / size_value(graph, spread());
    const Value count = size_value(graph, original.taps);
    const Value exists = equal(tap * size_value(graph, spread()), offset) & (tap < count);

    Shape one_more(weights.rank(), 0);
    one_more[axis] = 1;
    const Value with_zero = pad(weights, Shape(weights.rank(), 0), one_more, scalar_like(weights, 0));
    return gather(with_zero, select(exists, tap, count), axis);
  }
};

/// From [channels, features / groups, taps...] to [groups * phases... * features / groups, channels / groups, taps...].
Value phased_weights(Value weights, const std::vector<PhasedAxis>& axes, int64_t groups) {
  weights = split_axis(weights, 0, {groups, loop::floor_div(weights.dim(0), groups)});
  const int64_t count = std::ssize(axes);
  for (int64_t i = 0; i < count; ++i) weights = axes[i].split_into_phases(weights, 3 + 2 * i);

  Axes order{0};
  for (int64_t i = 0; i < count; ++i) order.push_back(3 + 2 * i);
  order.insert(order.end(), {2, 1});
  for (int64_t i = 0; i < count; ++i) order.push_back(4 + 2 * i);
  weights = transpose(weights, order);

  const auto channels = weights.shape().begin() + count + 2;
  return reshape(weights, joined({{product({weights.shape().begin(), channels})}, {channels, weights.shape().end()}}));
}

/// From [batch, windows..., groups, phases..., features / groups] to [batch, space..., features].
Value interleave_phases(Value y, int64_t count) {
  Axes order{0};
  Shape shape{y.dim(0)};
  for (int64_t i = 1; i <= count; ++i) {
    order.insert(order.end(), {i, count + 1 + i});
    shape.push_back(y.dim(i) * y.dim(count + 1 + i));
  }
  order.insert(order.end(), {count + 1, -1});
  shape.push_back(y.dim(count + 1) * y.dim(-1));
  return reshape(transpose(y, order), shape);
}

}  // namespace

Value Conv::decompose(Value x, Value weights, Value bias) const {
  over(spatial_shape(x), spatial_shape(weights));
  return channels_first(convolve({strides, dilations, before, after, groups}, channels_last(x), weights, bias));
}

Value ConvTranspose::decompose(Value x, Value weights, Value bias) const {
  if (groups < 1) throw model_error("there cannot be {} groups", groups);
  std::vector<PhasedAxis> axes;
  Convolve ordinary{.groups = groups};
  for (const WindowAxis& original : over(spatial_shape(x), spatial_shape(weights))) {
    const PhasedAxis& axis = axes.emplace_back(PhasedAxis{original});
    ordinary.strides.push_back(1);
    ordinary.dilations.push_back(axis.dilation());
    ordinary.before.push_back(axis.before());
    ordinary.after.push_back(axis.after());
  }

  const Dim& group_features = weights.dim(1);
  const Shape features = joined({{groups}, to_shape(strides), {group_features}});
  if (bias) {
    bias = with_shape(bias, {group_features * groups}, "the bias");
    bias = reshape(bias, joined({{groups}, Shape(axes.size(), 1), {group_features}}));
    bias = merge_trailing_axes(broadcast(bias, features), 0);
  }
  Value y = convolve(ordinary, channels_last(x), phased_weights(weights, axes, groups), bias);
  y = interleave_phases(split_axis(y, -1, features), std::ssize(axes));
  for (int64_t i = 0; i < std::ssize(axes); ++i) y = slice_axis(y, i + 1, axes[i].first_kept(), axes[i].kept());
  return channels_first(y);
}

Value conv(Conv settings, Value x, Value weights, Value bias) {
  return add_node(std::move(settings), present({x, weights, bias}));
}

Value conv_transpose(ConvTranspose settings, Value x, Value weights, Value bias) {
  return add_node(std::move(settings), present({x, weights, bias}));
}

void add_conv_ops(OpTable& table) { add_ops<Conv, ConvTranspose>(table); }

}  // namespace ferrule::ops
