#include "schedule/cpu/winograd/weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <ranges>

#include "schedule/cpu/products/panels.h"
#include "schedule/cpu/winograd/toom_cook.h"

namespace ferrule::cpu {
namespace {

constexpr double error_bound = 1e-4;
constexpr double float32_rounding = 0x1p-24;
constexpr float largest_small_integer = 16;
// Inputs that pass the check are below 2^64, so with weights up to this no transformed sum overflows.
constexpr double largest_weight = 0x1p32;
// Below this a transformed weight may be subnormal, and its error no longer shrinks with it.
constexpr double smallest_precise_weight = 8.0 * std::numeric_limits<float>::min();
// A window needs this many inputs, since with fewer they may all meet weights that are tiny by chance.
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
  Features(const Tensor& weights, int64_t channels)
      : count(weights.shape()[0]),
        channels(channels),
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
    PanelLayout{{{}, {0}, 1}, std::ssize(feature_)}.pack(part, reinterpret_cast<std::byte*>(feature_.data()));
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
  return !std::ranges::all_of(feature, is_small_integer) && has_tap_of_both_signs(feature, taps);
}

/// How many of the values equal a given one that is not 0, on average. They are counted in a hash table, whose
/// collisions add a few hundredths.
double mean_repeats(std::span<const double> values) {
  constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  const int bits = std::bit_width(16 * values.size());
  std::vector<int> seen(size_t{1} << bits);
  int64_t pairs = 0;
  int64_t count = 0;
  for (const double value : values) {
    if (value == 0) continue;
    pairs += seen[std::bit_cast<uint64_t>(value) * golden_ratio >> (64 - bits)]++;
    ++count;
  }
  return 1 + 2 * static_cast<double>(pairs) / static_cast<double>(std::max<int64_t>(count, 1));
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
  /// How many channels share their taps, apart from sign, in the feature where that is most. Equal products are
  /// rounded alike, so their errors add up and do not cancel.
  double repeats = 1;
  double weakest_tap = 1;  ///< The mean over the channels, at the tap and feature where it is least.
  bool may_overflow = false;

  explicit Magnitudes(Features& features) : channels(features.channels) {
    const auto taps = static_cast<double>(features.taps);
    std::vector<double> means(features.channels);
    std::vector<double> squares(features.channels);
    std::vector<double> fingerprints(features.channels);
    for (int64_t f = 0; f < features.count; ++f) {
      const std::span<const float> feature = features.read(f);
      std::vector<double> tap_sums(features.taps);
      for (int64_t c = 0; c < features.channels; ++c) {
        double sum = 0;
        double square = 0;
        double fingerprint = 0;
        for (int64_t tap = 0; tap < features.taps; ++tap) {
          const double weight = feature[c * features.taps + tap];
          sum += std::abs(weight);
          square += weight * weight;
          tap_sums[tap] += std::abs(weight);
          fingerprint = fingerprint * std::numbers::ln2 + std::abs(weight);
        }
        may_overflow |= !(sum <= largest_weight);
        means[c] = sum * (1 / taps);
        squares[c] = square * (1 / taps);
        fingerprints[c] = fingerprint;
      }
      add_feature(means, squares, features.count);
      repeats = std::max(repeats, mean_repeats(fingerprints));
      if (const double total = std::reduce(tap_sums.begin(), tap_sums.end()); total > 0) {
        weakest_tap = std::min(weakest_tap, std::ranges::min(tap_sums) * taps / total);
      }
    }
  }

 private:
  void add_feature(std::span<const double> means, std::span<const double> squares, int64_t count) {
    const double mean = feature_means.emplace_back(std::reduce(means.begin(), means.end()) / std::ssize(means));
    // A feature with only zeros has no errors.
    if (mean == 0) return;
    const double unit = 1 / mean;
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
/// It is three standard deviations of the roundings.
double error_share(const WinogradPlan& plan, double repeats) {
  constexpr double rms_of_rounding = 0.43;
  // A product is rounded in the transforms, and then again with each channel that is added after it.
  constexpr double roundings_in_transforms = 8;
  const double roundings =
      roundings_in_transforms + static_cast<double>(std::min(plan.channels, WinogradPlan::longest_sum)) / 2;
  double share = 3 * rms_of_rounding * float32_rounding * std::sqrt(roundings * repeats) / error_bound;
  for (const PatchAxis& axis : plan.axes) share *= ToomCook(axis.results, axis.taps_in_phase()).error_gain();
  return share;
}

std::vector<float> mass_scales(const Magnitudes& magnitudes) {
  std::vector<float> scales;
  for (const Magnitudes::Channel& channel : magnitudes.channels) {
    const bool adds_mass = channel.mean >= least_scale && channel.least > ignored_channel * channel.mean;
    scales.push_back(adds_mass ? static_cast<float>(channel.mean) : 0.0F);
  }
  return scales;
}

RangeScales scales_for(const WinogradPlan& plan, const Magnitudes& magnitudes, const std::vector<float>& masses,
                       double gaps) {
  const double share = error_share(plan, magnitudes.repeats);
  // A window's inputs may all lie under one tap. On a mask every window is such a case, so some go far past three
  // standard deviations.
  RangeScales scales{.masses = masses, .least_share = static_cast<float>(2.5 * share / magnitudes.weakest_tap)};
  const double share_of_square = share / std::min(unlucky_weight, magnitudes.weakest_tap);
  // The mass of n inputs is at most sqrt(n) times their Euclidean norm, so a larger mass must come from more of them.
  // Inputs that meet the same weight count as one.
  const double spread = std::sqrt(gaps + fewest_inputs * magnitudes.repeats);
  for (int64_t c = 0; c < plan.channels; ++c) {
    const double scale = std::max({spread * masses[c], share_of_square * magnitudes.channels[c].most, least_scale});
    scales.energies.push_back(static_cast<float>(scale * scale));
  }
  return scales;
}

/// Whether most windows would pass, if the input were noise that has been through a ReLU.
bool passes_ordinary_input(const WinogradPlan& plan, const RangeScales& scales) {
  constexpr double mean_input = 0.4;
  constexpr double mean_square = 0.5;
  constexpr double faint_window = 0.75;  // As a share of the mean mass.
  const double taps = plan.axes[0].taps() * plan.axes[1].taps();
  const double mass = mean_input * taps * std::reduce(scales.masses.begin(), scales.masses.end(), 0.0);
  const double energy = mean_square * plan.points() * std::reduce(scales.energies.begin(), scales.energies.end(), 0.0);
  return faint_window * mass > std::max(std::sqrt(energy), scales.least_share * mass);
}

}  // namespace

std::optional<CheckedPlan> first_to_suit(std::span<const WinogradPlan> plans, const Tensor& weights) {
  if (plans.empty()) return std::nullopt;
  Features features(weights, plans.front().channels);
  const auto is_trained = [&](int64_t f) { return looks_trained(features.read(f), features.taps); };
  if (std::ranges::none_of(std::views::iota(int64_t{0}, features.count), is_trained)) return std::nullopt;
  const Magnitudes magnitudes(features);
  if (magnitudes.may_overflow) return std::nullopt;
  const std::vector<float> masses = mass_scales(magnitudes);
  const double gaps = most_gaps(features, magnitudes.feature_means, masses);
  for (const WinogradPlan& plan : plans) {
    RangeScales scales = scales_for(plan, magnitudes, masses, gaps);
    if (passes_ordinary_input(plan, scales)) return CheckedPlan{plan, std::move(scales)};
  }
  return std::nullopt;
}

Weight RangeScales::packed(const WinogradPlan& plan, const Tensor& weights) const {
  // In the weights a channel's planes lie together, and in a patch a plane's channels do.
  std::vector<float> all;
  for (const std::vector<float>* scales : {&masses, &energies}) {
    for (int64_t plane = 0; plane < plan.plane_taps(); ++plane) {
      for (int64_t c = 0; c < plan.plane_channels(); ++c) all.push_back((*scales)[c * plan.plane_taps() + plane]);
    }
  }
  all.push_back(least_share);
  return {weights, "range check of " + plan.name(), std::ssize(all) * bytes_of(DType::F32),
          [all](const Tensor&, std::byte* to) { std::ranges::copy(all, reinterpret_cast<float*>(to)); }};
}

}  // namespace ferrule::cpu
