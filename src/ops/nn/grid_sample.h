#pragma once

#include "graph/builder.h"

/// Sampling images at the points of a grid, which is [batch, points..., coordinates]. A coordinate runs from -1 to 1
/// across the image, and the innermost axis comes first: x, y, z.
namespace ferrule::ops {

struct GridSample {
  static constexpr std::string_view name = "grid_sample";
  std::string mode = "linear";    ///< Or "nearest", "cubic".
  std::string padding = "zeros";  ///< Or "border", "reflection".
  bool align_corners = false;     ///< Whether -1 and 1 are the centres of the outer pixels, or their outer edges.
  static constexpr auto fields = std::tuple{field("mode", &GridSample::mode), field("padding", &GridSample::padding),
                                            field("align_corners", &GridSample::align_corners)};

  Value decompose(Value x, Value grid) const;
};

Value grid_sample(GridSample settings, Value x, Value grid);
/// The grid of the pixels of `space`, moved by the matrices `theta`, which are [batch, axes, axes + 1].
Value affine_grid(Value theta, const Shape& space, bool align_corners);

}  // namespace ferrule::ops
