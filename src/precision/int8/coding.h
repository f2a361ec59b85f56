#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/tensor.h"

/// How a float32 tensor is best held in bytes, judged by the values that it has been seen to take.
namespace ferrule::precision {

/// Code q of channel c stands for (q - zero_point) * scales[c], with q from 0 to 255. The scales cost nothing when the
/// model runs, as they move into the weights. So one channel of outliers does not coarsen the rest.
struct InputCoding {
  int zero_point = 0;
  std::vector<float> scales;
  std::vector<float> means;  ///< Of the values seen. With these a bias can undo the drift from rounded weights.

  bool operator==(const InputCoding&) const = default;
};

class ChannelStatistics {
 public:
  /// `x` is float32, and has the same number of channels each time.
  void add(const Tensor& x, int64_t channel_axis);

  /// The coding that adds the least noise to products whose weights for each channel have these sums of squares.
  /// `is_added_on` says that the codes also stand for the tensor in a residual connection. Nothing if no value was
  /// seen, or one was not finite.
  std::optional<InputCoding> best_coding(std::span<const double> weight_power, bool is_added_on) const;

 private:
  std::vector<float> below_;  ///< How far each channel has gone below 0.
  std::vector<float> above_;
  std::vector<double> sums_;
  std::vector<double> squares_;
  int64_t count_ = 0;
};

}  // namespace ferrule::precision
