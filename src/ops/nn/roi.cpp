#include "ops/nn/roi.h"

#include "ops/indexing.h"
#include "ops/nn/align_regions.h"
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

/// The inputs, checked. The boxes are in pixels.
struct CheckedRegions {
  Value corners;
  Value image;
};

CheckedRegions checked_regions(const RoiBins& bins, Value x, Value boxes, Value image) {
  require_float(x, "the input");
  require_rank(x, 4, "the input");
  require_float(boxes, "the boxes");
  if (bins.rows < 1 || bins.columns < 1) throw model_error("there cannot be {} by {} bins", bins.rows, bins.columns);
  const Dim& regions = boxes.dim(0);
  return {widened(with_shape(boxes, {regions, 4}, "the boxes")) * bins.scale,
          check_indices(with_shape(image, {regions}, "the image indices"), x.dim(0))};
}

}  // namespace

Value roi_align(const RoiAlign& settings, Value x, Value boxes, Value image) {
  const CheckedRegions regions = checked_regions(settings.bins, x, boxes, image);
  const AlignRegions op{settings.bins.rows, settings.bins.columns, settings.samples, settings.half_pixel,
                        settings.combine};
  return channels_first(cast(align_regions(op, channels_last(widened(x)), regions.corners, regions.image), x.dtype()));
}

Value roi_max_pool(const RoiBins& bins, Value x, Value boxes, Value image) {
  const CheckedRegions regions = checked_regions(bins, x, boxes, image);
  const auto corner = [&](int64_t column) { return unsqueeze(slice_axis(regions.corners, 1, column, 1), {2}); };
  std::vector<Taps> axes;
  for (const int64_t axis : {0, 1}) {
    const Dim count = axis == 0 ? bins.rows : bins.columns;
    const Value bin = unsqueeze(cast(iota(x.builder(), count), regions.corners.dtype()), {1});
    const Taps taps = covering_taps({corner(1 - axis), corner(3 - axis), bin, count, x.dim(2 + axis)});
    axes.push_back({unsqueeze(taps.index, {2 - axis}), unsqueeze(taps.weight, {2 - axis})});
  }
  return channels_first(cast(sample(widened(x), along_axis(regions.image, 0, 3), axes, Operation::Max), x.dtype()));
}

}  // namespace ferrule::ops
