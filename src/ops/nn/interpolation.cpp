#include "ops/nn/interpolation.h"

#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"

namespace ferrule::ops {

Value Filter::weight(Value distance) const {
  const Value d = abs(distance);
  if (!is_cubic) return max(1 - d, 0);
  const Value near = ((cubic_slope + 2) * d - (cubic_slope + 3)) * d * d + 1;
  const Value far = cubic_slope * (d - 1) * (d - 2) * (d - 2);
  return select(d >= 2, 0, select(d >= 1, far, near));
}

Taps Taps::inside(const Dim& size) const {
  return {index, select((index >= 0) & (index < size_like(index, size)), weight, 0)};
}

Taps Taps::normalised() const {
  const Value total = reduce_sum(weight, {-1});
  return {index, weight / select(equal(total, 0), 1, total)};
}

Taps taps_around(Value position, const Filter& filter, const Dim& reach, Value narrowing) {
  GraphBuilder& graph = position.builder();
  // Positions come from data, and index arithmetic must not overflow.
  const auto limit = static_cast<double>(loop::max_size);
  position = unsqueeze(clamp(position, -limit, limit), {-1});
  const Value below = floor(position);
  const Value offset = iota(graph, 2 * reach) - size_value(graph, reach - 1);
  const Value distance = cast(offset, position.dtype()) - (position - below);
  return {cast(below, DType::I64) + offset, filter.weight(narrowing ? distance * narrowing : distance)};
}

Value weighted(Value values, Value weights) {
  weights = cast(weights, values.dtype());
  return select(equal(weights, 0), 0, values * weights);
}

Value sample(Value images, Value image, const std::vector<Taps>& axes, loop::Operation combine) {
  const Shape space = spatial_shape(images);
  // Each spatial axis has a tap axis of its own, after those of the samples.
  Axes tap_axes;
  for (int64_t axis = -std::ssize(axes); axis < 0; ++axis) tap_axes.push_back(axis);

  Value pixel = unsqueeze(image, tap_axes);
  Value weight;
  for (size_t i = 0; i < axes.size(); ++i) {
    Axes others = tap_axes;
    std::erase(others, tap_axes[i]);
    const Value size = size_like(pixel, space[i]);
    pixel = pixel * size + unsqueeze(clamp(axes[i].index, 0, size - 1), others);
    const Value own_weight = unsqueeze(axes[i].weight, others);
    weight = weight ? weight * own_weight : own_weight;
  }

  const Value pixels = reshape(channels_last(images), {images.dim(0) * product(space), images.dim(1)});
  const Value terms = weighted(gather(pixels, pixel, 0), unsqueeze(weight, {-1}));
  for (int64_t& axis : tap_axes) --axis;
  return squeeze(reduce(combine, terms, tap_axes), tap_axes);
}

}  // namespace ferrule::ops
