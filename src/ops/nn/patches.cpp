#include "ops/nn/patches.h"

#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/nn/interpolation.h"

namespace ferrule::ops {
namespace {

Shape window_counts(const std::vector<WindowAxis>& axes) {
  Shape counts;
  for (const WindowAxis& axis : axes) counts.push_back(axis.output());
  return counts;
}

/// The position on one axis of every tap of every window, as [all taps, all windows].
Value patch_positions(GraphBuilder& graph, const std::vector<WindowAxis>& axes, size_t axis) {
  Shape all;
  for (const WindowAxis& each : axes) all.push_back(each.taps);
  const Dim taps = product(all);
  all = joined({all, window_counts(axes)});

  Shape own(all.size(), 1);
  for (const size_t kept : {axis, axes.size() + axis}) own[kept] = all[kept];
  const Value positions = reshape(transpose(tap_positions(graph, axes[axis]), {1, 0}), own);
  return reshape(broadcast(positions, all), {taps, product(window_counts(axes))});
}

}  // namespace

Value fold_patches(const Sliding& sliding, Value columns, const Shape& space, const Shape& taps) {
  GraphBuilder& graph = columns.builder();
  const std::vector<WindowAxis> axes = sliding.over(space, taps);
  Value pixel = size_value(graph, 0);
  Value is_inside = scalar(graph, DType::Bool, 1);
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const Value position = patch_positions(graph, axes, axis);
    const Value size = size_value(graph, space[axis]);
    pixel = pixel * size + position;
    is_inside = is_inside & (position >= 0) & (position < size);
  }
  // What falls on the padding is added to one spare pixel, which is then cut off.
  const Dim pixels = product(space);
  const Value target = merge_trailing_axes(select(is_inside, pixel, size_value(graph, pixels)), 0);

  const Dim& batch = columns.dim(0);
  const Dim channels = loop::floor_div(columns.dim(1), product(taps));
  columns = with_shape(columns, {batch, channels * product(taps), product(window_counts(axes))}, "the columns");
  const Value updates = reshape(widened(columns), {batch, channels, target.dim(0)});
  const Value zeros = broadcast(scalar_like(updates, 0), {batch, channels, pixels + 1});
  const Value sums = scatter(zeros, broadcast(target, updates.shape()), updates, 2, "add", product(taps));
  return cast(split_axis(slice_axis(sums, 2, 0, pixels), 2, space), columns.dtype());
}

Value deformable_conv(const Conv& settings, int64_t offset_groups, Value x, Value weights, Value offsets, Value mask,
                      Value bias) {
  require_float(x, "the input");
  const int64_t groups = settings.groups;
  if (groups < 1 || offset_groups < 1) throw model_error("there cannot be {} groups", std::min(groups, offset_groups));
  const Shape space = spatial_shape(x);
  const std::vector<WindowAxis> axes = settings.over(space, spatial_shape(weights));
  const Shape counts = window_counts(axes);
  const Dim& batch = x.dim(0);
  const Dim taps = product(spatial_shape(weights));
  const Dim windows = product(counts);

  // The samples are [batch, offset groups, taps, windows], and each offset group of each image is an image of its own.
  const auto per_sample = [&](Value tensor, int64_t entries, std::string_view what) {
    tensor = with_shape(tensor, joined({{batch, offset_groups * taps * entries}, counts}), what);
    return reshape(widened(tensor), {batch, offset_groups, taps, entries, windows});
  };
  offsets = per_sample(offsets, std::ssize(axes), "the offsets");
  std::vector<Taps> moved;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const Value regular = cast(patch_positions(x.builder(), axes, axis), offsets.dtype());
    moved.push_back(taps_around(regular + entry(offsets, 3, axis)).inside(space[axis]));
  }
  const Value images =
      reshape(widened(x), joined({{batch * offset_groups, loop::floor_div(x.dim(1), offset_groups)}, space}));
  Value samples = sample(images, reshape(iota(x.builder(), images.dim(0)), {batch, offset_groups, 1, 1}), moved);
  if (mask) samples = samples * move_axis(per_sample(mask, 1, "the mask"), 3, 4);

  const Dim& features = weights.dim(0);
  const Value columns = reshape(transpose(samples, {0, 3, 2, 1, 4}), {batch, windows, taps, groups, weights.dim(1)});
  const Value filters = reshape(widened(weights), {groups, loop::floor_div(features, groups), weights.dim(1), taps});
  Value y = reshape(contract("nwtgc,gfct->nwgf", columns, filters), joined({{batch}, counts, {features}}));
  if (bias) y = y + widened(with_shape(bias, {features}, "the bias"));
  return channels_first(cast(y, x.dtype()));
}

}  // namespace ferrule::ops
