#pragma once

#include "ops/window.h"

namespace ferrule::ops {

/// How a window moves over the spatial axes of an image. Each list has one entry for each of those axes.
struct Sliding {
  Axes strides;
  Axes dilations;
  Shape before;
  Shape after;

  /// Throws unless the settings are valid for a window of this many taps.
  std::vector<WindowAxis> over(const Shape& space, const Shape& taps) const;

  enum class OddPad : uint8_t { Before, After };
  /// Sets the padding that leaves ceil(size / stride) positions on each axis.
  void pad_to_same(const Shape& space, const Shape& taps, OddPad odd);
  /// Shares out the total padding of one axis.
  void pad_evenly(size_t axis, const Dim& total, OddPad odd);
};

/// The `fields` of a composite that is a Sliding, with its own after them.
constexpr auto sliding_fields(auto... own) {
  return std::tuple{field("strides", &Sliding::strides), field("dilations", &Sliding::dilations),
                    field("before", &Sliding::before), field("after", &Sliding::after), own...};
}

/// The input position under each tap of each window, as [windows, taps]. Those in the padding lie outside the input.
Value tap_positions(GraphBuilder& graph, const WindowAxis& axis);

}  // namespace ferrule::ops
