#pragma once

#include "graph/builder.h"

namespace ferrule::ops {

/// Resamples some axes to new sizes, one axis after another.
///
/// The optional `scales` has one float for each of the axes, for when that is not just the new size over the old.
/// The optional `region` is [2, axes]: where the first and the last sample lie, as fractions of the way from the first
/// element to the last. It goes with "align_corners".
struct Resize {
  static constexpr std::string_view name = "resize";
  Axes axes;
  Shape sizes;
  std::string mode = "nearest";  ///< Or "linear", "cubic".
  /// Where sample i lies in the input:
  /// - "asymmetric": i / scale
  /// - "pixel_centre": (i + 0.5) / scale
  /// - "half_pixel": (i + 0.5) / scale - 0.5
  /// - "half_pixel_or_first": likewise, but a lone sample lies at 0
  /// - "half_pixel_or_edge": likewise, but a lone sample lies at -0.5
  /// - "half_pixel_symmetric": likewise, shifted so that the samples are centred on the input
  /// - "align_corners": evenly from the first element to the last
  std::string coordinates = "asymmetric";
  /// For "nearest": "floor", "ceil", "half_down", "half_up" or "ceil_if_shrinking".
  std::string rounding = "floor";
  double cubic_slope = -0.75;
  bool antialias = false;        ///< Widens the filter by as much as an axis shrinks.
  bool exclude_outside = false;  ///< Drops the taps beyond an edge, which otherwise read that edge.
  double fill = 0;               ///< For the samples of a region that lie outside the input.
  static constexpr auto fields = std::tuple{field("axes", &Resize::axes),
                                            field("sizes", &Resize::sizes),
                                            field("mode", &Resize::mode),
                                            field("coordinates", &Resize::coordinates),
                                            field("rounding", &Resize::rounding),
                                            field("cubic_slope", &Resize::cubic_slope),
                                            field("antialias", &Resize::antialias),
                                            field("exclude_outside", &Resize::exclude_outside),
                                            field("fill", &Resize::fill)};

  Value decompose(Value x, Value scales = {}, Value region = {}) const;
};

/// Leaves out the axes that are known not to change. A region needs scales.
Value resize(Resize settings, Value x, Value scales = {}, Value region = {});
/// To floor(size * scale) on each of `settings.axes`. The scales may be known only at run time.
Value resize_by(Resize settings, Value x, Value scales, Value region = {});

}  // namespace ferrule::ops
