#pragma once

#include <vector>

namespace ferrule::cpu {

using Matrix = std::vector<std::vector<double>>;

/// Winograd's way to slide `taps` weights g over values d for several results y at once, with one multiplication for
/// each value read instead of one for each tap of each result: y = result * ((weights * g) . (input * d)).
struct ToomCook {
  Matrix input;
  Matrix weights;
  Matrix result;

  /// Rounding errors grow quickly with the number of points, which is `results + taps - 1`.
  static constexpr int max_points = 8;
  ToomCook(int results, int taps);
  /// For a stride of 2, the even and the odd taps each slide over their own values. An odd tap that is alone is not
  /// transformed, so its points share the last row of `weights`.
  static ToomCook strided(int results, int taps);

  /// The most by which the transforms enlarge the rounding errors of one value's products, in RMS over the taps.
  double error_gain() const;

 private:
  ToomCook() = default;
  static ToomCook untransformed(int results);
};

}  // namespace ferrule::cpu
