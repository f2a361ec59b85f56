#include "ops/nn/roi.h"

#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/nn/interpolation.h"
#include "ops/reduction.h"

namespace ferrule::ops {
namespace {

using loop::Operation;

/// The regions along one axis of the images. The tensors in this file are [regions, bins, samples].
struct RegionAxis {
  Value start;
  Value end;
  Value bin;  ///< 0, 1, ...
  Dim bins;
  Dim pixels;
};

/// The largest of some counts, and at least 1. Every region gets that many taps, of which it uses what it needs.
Dim most(Value counts) {
  const Value largest = max(reduce_max(cast(counts, DType::I64), all_axes(counts.rank())), 1);
  return read_sizes(largest, {1, loop::max_size}).front();
}

Taps aligned_taps(const RoiAlign& settings, const RegionAxis& axis) {
  const Value start = settings.half_pixel ? axis.start - 0.5 : axis.start;
  const Value length = settings.half_pixel ? (axis.end - 0.5) - start : max(axis.end - start, 1);
  const Value bin_length = length / size_like(length, axis.bins);
  const Value count = settings.samples > 0 ? size_like(length, settings.samples) : ceil(bin_length);

  // The spare samples repeat the last one, which leaves a maximum as it is.
  const Value ordinal = cast(iota(start.builder(), most(count)), start.dtype());
  const Value position = start + axis.bin * bin_length + (min(ordinal, count - 1) + 0.5) * bin_length / count;
  const Value share =
      settings.combine == Operation::Add ? select(ordinal < count, 1 / count, 0) : cast(count > 0, count.dtype());
  const Value pixels = size_like(position, axis.pixels);
  const Value used_share = select((position >= -1) & (position <= pixels), share, 0);

  const Taps taps = taps_around(clamp(position, 0, pixels - 1));
  const Value weight = weighted(taps.weight, unsqueeze(used_share, {-1}));
  return {merge_trailing_axes(taps.index, 2), merge_trailing_axes(weight, 2)};
}

Taps covering_taps(const RegionAxis& axis) {
  const auto rounded = [](Value x) { return select(x < 0, ceil(x - 0.5), floor(x + 0.5)); };
  const Value start = rounded(axis.start);
  const Value bin_length = max(rounded(axis.end) - start + 1, 1) / size_like(start, axis.bins);
  const auto pixel = [&](Value offset) {
    return cast(clamp(start + offset, 0, size_like(start, axis.pixels)), DType::I64);
  };
  const Value first = pixel(floor(axis.bin * bin_length));
  const Value end = pixel(ceil((axis.bin + 1) * bin_length));
  return {min(first + iota(start.builder(), most(end - first)), end - 1), cast(end > first, start.dtype())};
}

Value pool_regions(const RoiBins& bins, Value x, Value boxes, Value image, Operation combine,
                   FunctionRef<Taps(const RegionAxis&)> taps_of) {
  require_float(x, "the input");
  require_rank(x, 4, "the input");
  require_float(boxes, "the boxes");
  if (bins.rows < 1 || bins.columns < 1) throw model_error("there cannot be {} by {} bins", bins.rows, bins.columns);
  const Dim& regions = boxes.dim(0);
  const Value corners = widened(with_shape(boxes, {regions, 4}, "the boxes")) * bins.scale;
  const auto corner = [&](int64_t column) { return unsqueeze(slice_axis(corners, 1, column, 1), {2}); };

  std::vector<Taps> axes;
  for (const int64_t axis : {0, 1}) {
    const Dim count = axis == 0 ? bins.rows : bins.columns;
    const Value bin = unsqueeze(cast(iota(x.builder(), count), corners.dtype()), {1});
    const Taps taps = taps_of({corner(1 - axis), corner(3 - axis), bin, count, x.dim(2 + axis)});
    axes.push_back({unsqueeze(taps.index, {2 - axis}), unsqueeze(taps.weight, {2 - axis})});
  }
  image = check_indices(with_shape(image, {regions}, "the image indices"), x.dim(0));
  return channels_first(cast(sample(widened(x), along_axis(image, 0, 3), axes, combine), x.dtype()));
}

}  // namespace

Value roi_align(const RoiAlign& settings, Value x, Value boxes, Value image) {
  return pool_regions(settings.bins, x, boxes, image, settings.combine,
                      [&](const RegionAxis& axis) { return aligned_taps(settings, axis); });
}

Value roi_max_pool(const RoiBins& bins, Value x, Value boxes, Value image) {
  return pool_regions(bins, x, boxes, image, Operation::Max,
                      [](const RegionAxis& axis) { return covering_taps(axis); });
}

}  // namespace ferrule::ops
