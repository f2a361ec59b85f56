#pragma once

#include "graph/program.h"
#include "precision/int8/coding.h"

namespace ferrule::precision {

/// Weights in int8 for an input of some coding. The last three have an element for each feature.
struct RoundedWeights {
  Tensor codes;   ///< [features, channels / groups, taps...]
  Tensor starts;  ///< The int32 that a sum starts from, which takes the input's zero point out of it.
  Tensor scales;  ///< The worth of 1 in a sum.
  Tensor drifts;  ///< What the rounding takes from a result on average.
};

/// A float32 convolution or matmul whose second operand is constant, seen as features that each weigh some channels.
class WeightedProduct {
 public:
  /// Nothing if the node is not of that kind, or its sums might not fit an int32.
  static std::optional<WeightedProduct> of(const Node& node);

  /// As they are stored, which may be in half precision.
  const Tensor& weights() const { return weights_; }
  /// Whether a matmul's weights are [channels, features].
  bool has_features_last() const { return has_features_last_; }
  int64_t groups() const { return groups_; }
  /// In the first operand.
  int64_t channel_axis() const { return channel_axis_; }

  /// The sum of the squares of each channel's weights.
  std::vector<double> power_by_channel() const;
  /// Each feature has a scale of its own. It uses all of int8, unless that would take the root mean square of its codes
  /// past `spread`.
  RoundedWeights rounded(const InputCoding& coding, double spread) const;

 private:
  /// In float32, as [features, channels / groups, taps...].
  Tensor by_feature() const;

  Tensor weights_;
  bool has_features_last_ = false;
  int64_t groups_ = 1;
  int64_t channel_axis_ = 0;
};

}  // namespace ferrule::precision
