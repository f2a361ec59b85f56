#pragma once

#include "graph/builder.h"

/// Reading a tensor between its elements. Element i lies at position i.
namespace ferrule::ops {

/// The weight of an element as a function of its distance.
struct Filter {
  bool is_cubic = false;
  double cubic_slope = -0.75;  ///< At distance 1: the `a` of Keys' cubic convolution.

  /// The distance from which the weight is 0.
  int64_t support() const { return is_cubic ? 2 : 1; }
  Value weight(Value distance) const;
};

/// The elements of one axis that make up some samples. Both tensors have the samples' axes and then one for the taps.
struct Taps {
  Value index;  ///< May lie outside the axis.
  Value weight;

  /// With no weight on the taps that lie outside an axis of this size.
  Taps inside(const Dim& size) const;
  /// With weights that sum to 1, unless they sum to 0.
  Taps normalised() const;
};

/// The 2 * `reach` elements around each position. A scalar `narrowing` below 1 widens the filter.
Taps taps_around(Value position, const Filter& filter, const Dim& reach, Value narrowing = {});
inline Taps taps_around(Value position, const Filter& filter = {}) {
  return taps_around(position, filter, filter.support());
}

/// values * weights, where a weight of 0 gives 0 even against a NaN or an infinity.
Value weighted(Value values, Value weights);

/// Samples `images`, which are [count, channels, space...], with one Taps for each spatial axis. `image` says which
/// image each sample reads, and broadcasts against the samples' axes. A tap outside an image reads its edge. The
/// weighted taps of a sample are combined by Add or Max, which gives [samples..., channels].
Value sample(Value images, Value image, const std::vector<Taps>& axes, loop::Operation combine = loop::Operation::Add);

}  // namespace ferrule::ops
