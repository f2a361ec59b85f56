#include "ops/nn/pool.h"

#include "graph/define_op.h"
#include "loop/simplify.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/nn/norm.h"
#include "ops/reduction.h"

namespace ferrule::ops {
namespace {

using loop::Operation;

/// Takes and gives channels last.
Value combine_windows(Operation combine, const std::vector<WindowAxis>& spatial, Value x) {
  const Axes ones(x.rank(), 1);
  const Shape zeros(x.rank(), 0);
  ReduceWindow settings{combine, ones, ones, ones, zeros, zeros};
  for (size_t i = 0; i < spatial.size(); ++i) {
    settings.window[i + 1] = *spatial[i].taps.integer();
    settings.strides[i + 1] = spatial[i].stride;
    settings.dilations[i + 1] = spatial[i].dilation;
    settings.before[i + 1] = spatial[i].before;
    settings.after[i + 1] = spatial[i].after;
  }
  return reduce_window(std::move(settings), x);
}

/// How many taps of each window fall in [begin, end): a vector, or a scalar if it is the same for all.
Value taps_within(GraphBuilder& graph, const WindowAxis& axis, const Dim& begin, const Dim& end) {
  const Dim last_end = axis.source(axis.output() - 1, 0) + axis.span();
  const bool last_fits = loop::can_prove(axis.input + axis.after <= end) || loop::can_prove(last_end <= end);
  const bool first_fits = loop::can_prove(begin <= -axis.before);
  if (first_fits && last_fits) return size_value(graph, axis.taps);

  // A window that needs an overhang is the only one.
  WindowAxis counted = axis;
  counted.after = loop::simplify(end - axis.input);
  if (first_fits && loop::same(axis.after, loop::simplify(counted.after + overhang(counted)))) {
    return size_value(graph, loop::min(axis.taps, loop::ceil_div(axis.before + end, axis.dilation)));
  }

  const auto size = [&](const Dim& value) { return size_value(graph, value); };
  const auto taps_in = [&](Value excess) { return (max(excess, 0) + size(axis.dilation - 1)) / size(axis.dilation); };
  const Value starts = iota(graph, axis.output()) * size(axis.stride) - size(axis.before);
  return max(size(axis.taps) - taps_in(size(begin) - starts) - taps_in(starts + size(axis.span() - end)), 0);
}

}  // namespace

std::vector<WindowAxis> Pooling::windows(Value x) const {
  std::vector<WindowAxis> axes = over(spatial_shape(x), to_shape(window));
  if (!ceil_mode) return axes;
  for (WindowAxis& axis : axes) axis.after = loop::simplify(loop::min(axis.after + axis.stride - 1, axis.span() - 1));
  return axes;
}

Dim overhang(const WindowAxis& axis) {
  const Dim unpadded_span = axis.span() - axis.before - axis.after;
  const Dim most = loop::clamp(unpadded_span - 1, 0, axis.stride - 1);
  return loop::simplify(loop::clamp(unpadded_span - axis.input, 0, most));
}

Value MaxPool::decompose(Value x) const {
  const std::vector<WindowAxis> axes = windows(x);
  return channels_first(combine_windows(Operation::Max, axes, channels_last(x)));
}

Value ArgMaxPool::decompose(Value x) const {
  GraphBuilder& graph = x.builder();
  // Each spatial axis becomes [window, tap].
  Value patches = x;
  Value position = size_value(graph, 0);
  Value is_inside = scalar(graph, DType::Bool, 1);
  Axes tap_axes;
  for (const WindowAxis& axis : windows(x)) {
    const Value source = tap_positions(graph, axis);
    const Value size = size_value(graph, axis.input);
    tap_axes.push_back(3 + 2 * std::ssize(tap_axes));
    patches = gather(patches, clamp(source, 0, size - 1), tap_axes.back() - 1);
    position = unsqueeze(position, {-2, -1}) * size + source;
    is_inside = unsqueeze(is_inside, {-2, -1}) & (source >= 0) & (source < size);
  }
  const Value is_largest = equal(patches, unsqueeze(max_pool(*this, x), tap_axes)) | not_equal(patches, patches);
  const Value beyond = size_value(graph, product(spatial_shape(x)));
  return squeeze(reduce_min(select(is_inside & is_largest, position, beyond), tap_axes), tap_axes);
}

Value AveragePool::decompose(Value x) const {
  require_float(x, "the input");
  const std::vector<WindowAxis> axes = windows(x);
  const Value sum = combine_windows(Operation::Add, axes, widened(channels_last(x)));
  Value count = scalar_like(sum, 1);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const WindowAxis& axis = axes[i];
    const Value taps = count_padding ? taps_within(x.builder(), axis, -before[i], axis.input + after[i])
                                     : taps_within(x.builder(), axis, 0, axis.input);
    count = count * cast(taps.rank() == 0 ? taps : along_axis(taps, i + 1, x.rank()), sum.dtype());
  }
  return channels_first(cast(sum / count, x.dtype()));
}

Value LpPool::decompose(Value x) const {
  const std::vector<WindowAxis> axes = windows(x);
  const auto sum = [&](Value powers) { return combine_windows(Operation::Add, axes, powers); };
  return channels_first(cast(p_norm(widened(channels_last(x)), p, sum), x.dtype()));
}

Value max_pool(Pooling settings, Value x) { return add_node(MaxPool{std::move(settings)}, {x}); }
Value arg_max_pool(Pooling settings, Value x) { return add_node(ArgMaxPool{std::move(settings)}, {x}); }
Value average_pool(AveragePool settings, Value x) { return add_node(std::move(settings), {x}); }
Value lp_pool(LpPool settings, Value x) { return add_node(std::move(settings), {x}); }

void add_pool_ops(OpTable& table) { add_ops<MaxPool, ArgMaxPool, AveragePool, LpPool>(table); }

}  // namespace ferrule::ops
