#include <algorithm>
#include <cmath>
#include <utility>

#include "base/tensor.h"
#include "graph/match.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/control_flow.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/nn/conv.h"
#include "ops/nn/patches.h"
#include "ops/reduction.h"

namespace ferrule::ops {
namespace {

/// Neighbouring phases of one axis that have the same number of taps.
struct Phases {
  int64_t first;
  int64_t count;
  Dim taps;
};

/// One axis of a transposed convolution, as an ordinary one. The result's position q * stride + phase comes from a
/// window at q that has its own weights for each phase, so no zeros are stuffed into the input. Either the stride is 1,
/// or the taps are known and not dilated.
struct PhasedAxis {
  WindowAxis original;

  Dim most_taps() const { return loop::simplify(loop::ceil_div(original.taps, original.stride)); }
  Dim reach() const { return (most_taps() - 1) * original.dilation; }

  /// No more padding than the positions that survive the cut need.
  Dim before() const { return loop::max(reach() - loop::floor_div(original.before, original.stride), 0); }
  Dim after() const { return loop::max(loop::ceil_div(original.span() - original.after, original.stride) - 1, 0); }
  Dim windows() const { return loop::simplify(before() + original.input + after() - reach()); }
  Dim first_kept() const { return original.before - (reach() - before()) * original.stride; }
  Dim kept() const {
    return (original.input - 1) * original.stride + original.span() - original.before - original.after;
  }

  /// Where the stride does not divide the taps, the last phases have one fewer. They get a convolution of their own,
  /// since a weight of zero in its place would turn an infinite input into NaN.
  std::vector<Phases> phases() const {
    const int64_t longer = original.stride == 1 ? 0 : *original.taps.integer() % original.stride;
    if (longer == 0) return {{0, original.stride, most_taps()}};
    return {{0, longer, most_taps()}, {longer, original.stride - longer, loop::simplify(most_taps() - 1)}};
  }

  /// Turns one axis of taps into [phase, tap], reversed.
  Value split_into_phases(Value weights, int64_t axis, const Phases& part) const {
    GraphBuilder& graph = weights.builder();
    const Value steps = size_value(graph, part.taps - 1) - iota(graph, part.taps);
    const Value phase = unsqueeze(iota(graph, part.count) + size_value(graph, part.first), {1});
    return gather(weights, phase + steps * size_value(graph, original.stride), axis);
  }
};

/// Follows each position of one axis with `stride - 1` zeros, after which its window has a stride of 1.
Value stuff_zeros(Value x, int64_t axis, WindowAxis& window) {
  const int64_t zeros = std::exchange(window.stride, 1) - 1;
  Shape shape = x.shape();
  shape[axis] = window.input = loop::simplify(window.input * (zeros + 1));
  window.after = loop::simplify(window.after + zeros);
  Shape after(x.rank() + 1, 0);
  after[axis + 1] = zeros;
  return reshape(pad(unsqueeze(x, {axis + 1}), Shape(x.rank() + 1, 0), after, scalar_like(x, 0)), shape);
}

/// A transposed convolution as ordinary ones, whose results are interleaved.
struct PhasedConvolution {
  Value x;  ///< With channels last.
  Value weights;
  Value bias;
  int64_t groups;
  std::vector<PhasedAxis> axes;

  /// [batch, (windows, phases)..., groups, features / groups], with only the `chosen` phases of the first axes.
  Value interleaved(const std::vector<Phases>& chosen = {}) const {
    const int64_t axis = std::ssize(chosen);
    if (axis == std::ssize(axes)) return convolve_phases(chosen);
    Values parts;
    for (const Phases& part : axes[axis].phases()) {
      std::vector<Phases> more = chosen;
      more.push_back(part);
      parts.push_back(interleaved(more));
    }
    if (parts.size() == 1) return parts.front();
    // Parts that are joined in half precision may be rounded for every reader.
    for (Value& part : parts) part = widened(part);
    return concat(parts, 2 + 2 * axis);
  }

  Value convolve_phases(const std::vector<Phases>& chosen) const {
    const int64_t count = std::ssize(axes);
    Convolve ordinary{.strides = Axes(count, 1), .groups = groups};
    Shape pixels{x.dim(0)};
    Shape features{groups};
    Axes order{0};
    for (int64_t i = 0; i < count; ++i) {
      ordinary.dilations.push_back(axes[i].original.dilation);
      ordinary.before.push_back(axes[i].before() - (axes[i].most_taps() - chosen[i].taps));
      ordinary.after.push_back(axes[i].after());
      pixels.push_back(axes[i].windows());
      features.emplace_back(chosen[i].count);
      order.insert(order.end(), {1 + i, count + 2 + i});
    }
    features.push_back(weights.dim(1));
    order.insert(order.end(), {count + 1, -1});

    const Value shift = bias ? reshape(bias, joined({{groups}, Shape(count, 1), {weights.dim(1)}})) : Value();
    if (std::ranges::any_of(chosen, [](const Phases& part) { return part.taps.is(0); })) {
      return transpose(broadcast(bias ? shift : scalar_like(x, 0), joined({pixels, features})), order);
    }
    const Value y =
        convolve(ordinary, x, weights_of(chosen), bias ? merge_trailing_axes(broadcast(shift, features), 0) : Value());
    return transpose(split_axis(y, -1, features), order);
  }

  /// From [channels, features / groups, taps...] to [groups * phases... * features / groups, channels / groups,
  /// taps...].
  Value weights_of(const std::vector<Phases>& chosen) const {
    Value w = split_axis(weights, 0, {groups, loop::floor_div(weights.dim(0), groups)});
    const int64_t count = std::ssize(axes);
    for (int64_t i = 0; i < count; ++i) w = axes[i].split_into_phases(w, 3 + 2 * i, chosen[i]);

    Axes order{0};
    for (int64_t i = 0; i < count; ++i) order.push_back(3 + 2 * i);
    order.insert(order.end(), {2, 1});
    for (int64_t i = 0; i < count; ++i) order.push_back(4 + 2 * i);
    w = transpose(w, order);

    const auto channels = w.shape().begin() + count + 2;
    return reshape(w, joined({{product({w.shape().begin(), channels})}, {channels, w.shape().end()}}));
  }
};

bool has_plain_phases(const WindowAxis& window) {
  return window.stride == 1 || (window.dilation == 1 && window.taps.integer());
}

Value by_phases(PhasedConvolution phased, std::vector<WindowAxis> windows) {
  for (int64_t i = 0; i < std::ssize(windows); ++i) {
    if (!has_plain_phases(windows[i])) phased.x = stuff_zeros(phased.x, i + 1, windows[i]);
    phased.axes.push_back({windows[i]});
  }
  Value y = phased.interleaved();
  Shape shape{y.dim(0)};
  for (int64_t axis = 1; axis < y.rank(); axis += 2) shape.push_back(y.dim(axis) * y.dim(axis + 1));
  y = reshape(y, shape);
  for (int64_t i = 0; i < std::ssize(windows); ++i) {
    y = slice_axis(y, i + 1, phased.axes[i].first_kept(), phased.axes[i].kept());
  }
  return y;
}

/// Whether `by_phases` multiplies weights by zeros that the input does not have.
bool pads_input(const WindowAxis& window) {
  if (!has_plain_phases(window)) return true;
  const PhasedAxis axis{window};
  return !loop::simplify(axis.before()).is(0) || !loop::simplify(axis.after()).is(0);
}

/// Whether they are a finite constant, as it is or widened. Any others that are constant lose their check once they are
/// folded.
bool are_known_finite(Value weights) {
  const auto widening = match<Cast>(weights);
  const bool is_exact =
      widening && bytes_of(widening[0].dtype()) < bytes_of(weights.dtype()) && weights.dtype() == DType::F32;
  const Tensor& known = is_exact ? widening[0].constant() : weights.constant();
  return known && is_finite(known);
}

/// The definition, term by term: slow, but with no term that it lacks. The result has channels last.
Value by_patches(const ConvTranspose& settings, Value x, Value weights, Value bias, const Shape& space) {
  const Shape taps = spatial_shape(weights);
  const Dim channels = loop::floor_div(weights.dim(0), settings.groups);
  const Dim pixels = product(spatial_shape(x));
  const Dim terms = weights.dim(1) * product(taps);
  const Value columns = contract("ngcp,gct->ngtp", reshape(x, {x.dim(0), settings.groups, channels, pixels}),
                                 reshape(weights, {settings.groups, channels, terms}));
  const Value y =
      channels_last(fold_patches(settings, reshape(columns, {x.dim(0), terms * settings.groups, pixels}), space, taps));
  return bias ? y + bias : y;
}

}  // namespace

Value ConvTranspose::decompose(Value x, Value weights, Value bias) const {
  if (groups < 1) throw model_error("there cannot be {} groups", groups);
  const std::vector<WindowAxis> windows = over(spatial_shape(x), spatial_shape(weights));
  if (bias) bias = with_shape(bias, {weights.dim(1) * groups}, "the bias");
  const DType dtype = x.dtype();
  if (std::ranges::none_of(windows, pads_input) || are_known_finite(weights)) {
    return cast(channels_first(by_phases({channels_last(x), weights, bias, groups}, windows)), dtype);
  }

  // An infinite weight would turn the padding into NaN. The branches are in float32, since their results are stored.
  x = widened(x);
  weights = widened(weights);
  if (bias) bias = widened(bias);
  const PhasedConvolution phased{channels_last(x), weights, bias, groups};
  GraphBuilder& graph = x.builder();
  Shape space;
  for (const WindowAxis& window : windows) space.push_back(loop::simplify(PhasedAxis{window}.kept()));
  const Shape shape = joined({{x.dim(0)}, space, {weights.dim(1) * groups}});
  const Value are_finite = reduce_max(abs(merge_trailing_axes(weights, 0)), {0}) < INFINITY;
  Region usual =
      graph.build_region([&] { return Values{with_shape(by_phases(phased, windows), shape, "the result")}; });
  Region exact = graph.build_region(
      [&] { return Values{with_shape(by_patches(*this, x, weights, bias, space), shape, "the result")}; });
  return cast(channels_first(branch(reshape(are_finite, {}), std::move(usual), std::move(exact)).front()), dtype);
}

}  // namespace ferrule::ops
