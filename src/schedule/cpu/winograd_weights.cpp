#include "schedule/cpu/winograd_weights.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <ranges>

#include "schedule/cpu/panels.h"
#include "schedule/cpu/toom_cook.h"

namespace ferrule::cpu {
namespace {

constexpr double error_bound = 1e-4;
constexpr double float32_rounding = 0x1p-24;
constexpr float largest_small_integer = 16;
// Inputs that pass the check are below 2^64, so with weights up to this no transformed sum overflows.
constexpr double largest_weight = 0x1p32;
// Below this a transformed weight may be subnormal, and its error no longer shrinks with it.
constexpr double smallest_precise_weight = 8.0 * std::numeric_limits<float>::min();
// One weight may be tiny by chance, but this many are not all tiny at once.
constexpr double fewest_inputs = 4;
// A window's inputs may happen to meet weights this much smaller than the mean.
constexpr double unlucky_weight = 1.0 / 8;
// A channel adds no mass if some feature weighs it this much less than the features do on average.
constexpr double ignored_channel = 1.0 / 64;
// Smaller scales would make subnormal numbers, which are slow and imprecise.
constexpr double least_scale = 0x1p-20;

/// The weights of a convolution, read one feature at a time as float32.
class Features {
 public:
  explicit Features(const Tensor& weights)
      : count(weights.shape()[0]),
        channels(weights.shape()[1]),
        taps(weights.size() / count / channels),
        weights_(weights),
        feature_(channels * taps) {}

  const int64_t count;
  const int64_t channels;
  const int64_t taps;

  /// [channel][tap], valid until the next call.
  std::span<const float> read(int64_t feature) {
    const Tensor part(weights_.dtype(), {1, channels * taps}, weights_.data() + feature * (weights_.bytes() / count),
                      nullptr);
    pack_panels(part, {{}, {0}, 1}, static_cast<int>(feature_.size()), feature_.data());
    return feature_;
  }

 private:
  const Tensor& weights_;
  std::vector<float> feature_;
};

bool has_tap_of_both_signs(std::span<const float> feature, int64_t taps) {
  for (int64_t tap = 0; tap < taps; ++tap) {
    const auto weight_of = [&](int64_t channel) { return feature[channel * taps + tap]; };
    const auto [lowest, highest] = std::ranges::minmax(std::views::iota(int64_t{0}, std::ssize(feature) / taps) |
                                                       std::views::transform(weight_of));
    if (lowest < 0 && highest > 0) return true;
  }
  return false;
}

bool looks_trained(std::span<const float> feature, int64_t taps) {
  const auto is_small_integer = [](float w) { return std::abs(w) <= largest_small_integer && w == std::trunc(w); };
  const bool is_sparse = 4 * std::ranges::count(feature, 0.0F) > std::ssize(feature);
  return !is_sparse && !std::ranges::all_of(feature, is_small_integer) && has_tap_of_both_signs(feature, taps);
}

/// How large the weights are. Those of each feature count relative to their own mean, since its errors scale with it.
struct Magnitudes {
  struct Channel {
    double mean = 0;                                    ///< Over all features.
    double least = std::numeric_limits<double>::max();  ///< The mean over the taps, in the feature where it is least.
    double most = 0;                                    ///< The RMS over the taps, in the feature where it is most.
  };
  std::vector<double> feature_means;
  std::vector<Channel> channels;
  /// The most that a feature's taps each keep one sign over the channels, from 0 to 1.
  double lean = 0;
  bool may_overflow = false;

  explicit Magnitudes(Features& features) : channels(features.channels) {
    const auto taps = static_cast<double>(features.taps);
    std::vector<double> means(features.channels);
    std::vector<double> squares(features.channels);
    for (int64_t f = 0; f < features.count; ++f) {
      const std::span<const float> feature = features.read(f);
      std::vector<double> tap_sums(features.taps);
      for (int64_t c = 0; c < features.channels; ++c) {
        double sum = 0;
        double square = 0;
        for (int64_t tap = 0; tap < features.taps; ++tap) {
          const double weight = feature[c * features.taps + tap];
          sum += std::abs(weight);
          square += weight * weight;
          tap_sums[tap] += weight;
        }
        may_overflow |= !(sum <= largest_weight);
        means[c] = sum * (1 / taps);
        squares[c] = square * (1 / taps);
      }
      add_feature(means, squares, tap_sums, features.count);
    }
  }

 private:
  void add_feature(std::span<const double> means, std::span<const double> squares, std::span<const double> tap_sums,
                   int64_t count) {
    const double mean = feature_means.emplace_back(std::reduce(means.begin(), means.end()) / std::ssize(means));
    // A feature with only zeros has no errors.
    if (mean == 0) return;
    const double unit = 1 / mean;
    double net = 0;
    for (const double sum : tap_sums) net += std::abs(sum);
    lean = std::max(lean, net * unit / static_cast<double>(channels.size() * tap_sums.size()));
    for (size_t c = 0; c < channels.size(); ++c) {
      channels[c].mean += means[c] * (unit / static_cast<double>(count));
      channels[c].least = std::min(channels[c].least, means[c] * unit);
      channels[c].most = std::max(channels[c].most, (std::sqrt(squares[c]) + smallest_precise_weight) * unit);
    }
  }
};

/// The most weights of any feature that are near zero by design, as in a masked or pruned kernel. Trained weights have
/// a smooth density, so fewer than a share of 2 * level of them lie below `level` times their mean.
double most_gaps(Features& features, std::span<const double> feature_means, std::span<const float> mass_scales) {
  std::vector<float> typical;
  for (const float scale : mass_scales) typical.insert(typical.end(), features.taps, scale);
  double most = 0;
  for (int64_t f = 0; f < features.count; ++f) {
    const std::span<const float> feature = features.read(f);
    for (const double level : {0x1p-5, 0x1p-7, 0x1p-10}) {
      const auto limit = static_cast<float>(level * feature_means[f]);
      int below = 0;
      for (size_t i = 0; i < feature.size(); ++i) below += std::abs(feature[i]) < limit * typical[i] ? 1 : 0;
      most = std::max(most, below - 2 * level * static_cast<double>(feature.size()));
    }
  }
  return most;
}

/// The error that a result may get from one input, as a share of what the bound allows for that input's own product.
struct ErrorShares {
  double random;  ///< Three standard deviations, if the roundings are independent.
  double biased;  ///< If all go one way, as they do when each channel adds the same product.

  explicit ErrorShares(const WinogradPlan& plan) {
    constexpr double rms_of_rounding = 0.43;
    // A product is rounded in the transforms, and then again with each channel that is added after it.
    constexpr double roundings_in_transforms = 8;
    const double roundings =
        roundings_in_transforms + static_cast<double>(std::min(plan.channels, WinogradPlan::longest_sum)) / 2;
    double share = float32_rounding / error_bound;
    for (const PatchAxis& axis : plan.axes) share *= ToomCook(axis.results, axis.taps()).error_gain();
    random = share * 3 * rms_of_rounding * std::sqrt(roundings);
    biased = share * roundings;
  }
};

void write_scales(const Tensor& weights, const ErrorShares& error, float* to) {
  Features features(weights);
  const Magnitudes magnitudes(features);
  const std::span<float> mass(to, features.channels);
  const std::span<float> energy(to + features.channels, features.channels);
  std::ranges::transform(magnitudes.channels, mass.begin(), [](const Magnitudes::Channel& channel) {
    const bool adds_mass = channel.mean >= least_scale && channel.least > ignored_channel * channel.mean;
    return adds_mass ? static_cast<float>(channel.mean) : 0.0F;
  });

  // The mass of n inputs is at most sqrt(n) times their Euclidean norm, so a larger mass must come from more of them.
  const double spread = std::sqrt(most_gaps(features, magnitudes.feature_means, mass) + fewest_inputs);
  for (int64_t c = 0; c < features.channels; ++c) {
    const double scale =
        std::max({spread * mass[c], error.random / unlucky_weight * magnitudes.channels[c].most, least_scale});
    energy[c] = magnitudes.may_overflow ? std::numeric_limits<float>::quiet_NaN() : static_cast<float>(scale * scale);
  }
  // Equal products in most channels take weights that lean almost all the way.
  to[2 * features.channels] = static_cast<float>(error.random + error.biased * std::pow(magnitudes.lean, 4));
}

}  // namespace

bool suit_winograd(const Tensor& weights) {
  Features features(weights);
  return std::ranges::any_of(std::views::iota(int64_t{0}, features.count),
                             [&](int64_t f) { return looks_trained(features.read(f), features.taps); });
}

Weight range_check_scales(const WinogradPlan& plan, const Tensor& weights) {
  return {weights, fmt::format("range check of winograd {}x{}", plan.axes[0].results, plan.axes[1].results),
          (2 * plan.channels + 1) * bytes_of(DType::F32),
          [error = ErrorShares(plan)](const Tensor& source, std::byte* to) {
            write_scales(source, error, reinterpret_cast<float*>(to));
          }};
}

}  // namespace ferrule::cpu
