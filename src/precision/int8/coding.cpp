#include "precision/int8/coding.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/lists.h"

namespace ferrule::precision {
namespace {

/// Other inputs will go further than the samples did, and will wake channels that those left quiet.
struct Caution {
  double headroom;     ///< A channel's range is this many times what it was seen to need,
  double usual_share;  ///< and at least what this share of the channels have.
};
constexpr Caution for_signed_values{1.4, 0.85};
/// The channels of a ReLU's result are mostly 0, so samples say less about them.
constexpr Caution for_rectified_values{2, 0.95};

/// The root mean square of a weight's code, roughly.
constexpr double usual_weight_code = 18;

double total(std::span<const double> values) { return std::accumulate(values.begin(), values.end(), 0.0); }

int zero_point_for(std::span<const float> below, std::span<const float> above) {
  const double down = std::accumulate(below.begin(), below.end(), 0.0);
  const double up = std::accumulate(above.begin(), above.end(), 0.0);
  if (down == 0) return 0;
  return std::clamp(static_cast<int>(std::ceil(UINT8_MAX * down / (down + up))), 1, UINT8_MAX - 1);
}

/// The finest scale of each channel that holds its range.
std::vector<double> finest_scales(std::span<const float> below, std::span<const float> above, int zero_point) {
  const auto [headroom, usual_share] = zero_point == 0 ? for_rectified_values : for_signed_values;
  std::vector<double> scales(below.size());
  for (size_t c = 0; c < scales.size(); ++c) {
    scales[c] = headroom * std::max(below[c] / static_cast<double>(std::max(zero_point, 1)),
                                    above[c] / static_cast<double>(UINT8_MAX - zero_point));
  }
  const double usual = std::max(quantile(scales, usual_share), std::ranges::max(scales) / UINT8_MAX);
  for (double& scale : scales) scale = std::max(scale, usual);
  return scales;
}

/// Predicts the power of the rounding noise, as a share of the signal's, but for a constant factor.
struct NoiseModel {
  std::span<const double> weight_power;
  std::vector<double> input_power;
  std::vector<double> variances;
  bool is_added_on;

  double operator()(std::span<const double> scales) const {
    double signal = 0;
    double from_inputs = 0;
    double code_variance = 0;
    double in_residual = 0;
    for (size_t c = 0; c < scales.size(); ++c) {
      const double square = scales[c] * scales[c];
      signal += weight_power[c] * input_power[c];
      from_inputs += weight_power[c] * square;
      code_variance += variances[c] / square / static_cast<double>(scales.size());
      in_residual += square;
    }
    const double from_weights = from_inputs * code_variance / (usual_weight_code * usual_weight_code);
    return (from_inputs + from_weights) / signal + (is_added_on ? in_residual / total(input_power) : 0);
  }
};

/// Fine scales suit the input, but the weights take them in, and lose least when the scales are in proportion to
/// `balanced` below. This tries each level of those, and of the nearly best takes the coarsest, which clips the least.
std::vector<double> least_noisy(const std::vector<double>& finest, const NoiseModel& noise) {
  constexpr double tiny = 1e-60;
  constexpr int levels = 24;
  constexpr double worthwhile_gain = 0.93;
  std::vector<double> balanced(finest.size());
  for (size_t c = 0; c < finest.size(); ++c)
    balanced[c] = std::pow((noise.variances[c] + tiny) / (noise.weight_power[c] + tiny), 0.25);

  const double coarsest = std::ranges::max(finest);
  double level = 4 * coarsest / quantile(balanced, 0.5);
  std::vector<double> best(finest.size(), coarsest);
  for (int i = 0; i < levels; ++i, level /= std::sqrt(2.0)) {
    std::vector<double> scales(finest.size());
    for (size_t c = 0; c < scales.size(); ++c) scales[c] = std::clamp(level * balanced[c], finest[c], coarsest);
    if (noise(scales) < worthwhile_gain * noise(best)) best = std::move(scales);
  }
  return best;
}

}  // namespace

void ChannelStatistics::add(const Tensor& x, int64_t channel_axis) {
  if (x.size() == 0) return;
  const int64_t channels = x.shape()[channel_axis];
  const int64_t run = strides_of(x.shape())[channel_axis];
  for (auto* ends : {&below_, &above_}) ends->resize(channels);
  for (auto* totals : {&sums_, &squares_}) totals->resize(channels);
  count_ += x.size() / channels;
  for (int64_t i = 0; i < x.size();) {
    for (int64_t c = 0; c < channels; ++c) {
      for (const int64_t end = i + run; i < end; ++i) {
        const auto value = x.get<float>(i);
        below_[c] = std::max(below_[c], -value);
        above_[c] = std::max(above_[c], value);
        sums_[c] += value;
        squares_[c] += static_cast<double>(value) * value;
      }
    }
  }
}

std::optional<InputCoding> ChannelStatistics::best_coding(std::span<const double> weight_power,
                                                          bool is_added_on) const {
  if (!std::isnormal(total(squares_)) || !std::isnormal(total(weight_power))) return std::nullopt;
  InputCoding coding{zero_point_for(below_, above_)};
  NoiseModel noise{.weight_power = weight_power, .is_added_on = is_added_on};
  for (size_t c = 0; c < sums_.size(); ++c) {
    const double mean = sums_[c] / static_cast<double>(count_);
    coding.means.push_back(static_cast<float>(mean));
    noise.input_power.push_back(squares_[c] / static_cast<double>(count_));
    noise.variances.push_back(std::max(noise.input_power.back() - mean * mean, 0.0));
  }
  for (const double scale : least_noisy(finest_scales(below_, above_, coding.zero_point), noise)) {
    if (!std::isnormal(coding.scales.emplace_back(static_cast<float>(scale)))) return std::nullopt;
  }
  return coding;
}

}  // namespace ferrule::precision
