#pragma once

#include "graph/builder.h"

/// Pooling regions of interest from images, which are [batch, channels, height, width]. `boxes` is [regions, 4], each
/// x1, y1, x2, y2, and `image` says which image each box lies in. The result is [regions, channels, bins...].
namespace ferrule::ops {

struct RoiBins {
  int64_t rows = 1;
  int64_t columns = 1;
  double scale = 1;  ///< From the units of the boxes to pixels.
};

struct RoiAlign {
  RoiBins bins;
  int64_t samples = 0;     ///< Along each side of a bin. With 0, about one for each pixel.
  bool half_pixel = true;  ///< Whether pixel i is centred on i + 0.5. If not, a box is at least one pixel wide.
  /// Add averages a bin's samples. Max takes the largest of their weighted taps.
  loop::Operation combine = loop::Operation::Add;
};

Value roi_align(const RoiAlign& settings, Value x, Value boxes, Value image);
/// The largest pixel that each bin touches, with the boxes rounded to whole pixels. An empty bin gives 0.
Value roi_max_pool(const RoiBins& bins, Value x, Value boxes, Value image);

}  // namespace ferrule::ops
