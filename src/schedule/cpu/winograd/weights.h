#pragma once

#include <optional>
#include <span>

#include "schedule/cpu/winograd/plan.h"

/// What a layer's weights say about the rounding errors of Winograd convolution.
namespace ferrule::cpu {

/// The scales of the range check in range_check.h.
struct RangeScales {
  std::vector<float> masses;    ///< For each channel, what turns the magnitude of an input into mass.
  std::vector<float> energies;  ///< For each channel, what turns the square of an input into energy.
  float least_share;            ///< Of the heaviest window's mass, which every window of a patch must have.

  /// All three, in that order.
  Weight packed(const WinogradPlan& plan, const Tensor& weights) const;
};

struct CheckedPlan {
  WinogradPlan plan;
  RangeScales scales;
};

/// The first plan with which ordinary activations would pass the range check, and not be summed twice. Smaller patches
/// pass more easily. There is none for masks, counts and fixed filters, whose direct sums are exact or whose errors all
/// lean one way.
std::optional<CheckedPlan> first_to_suit(std::span<const WinogradPlan> plans, const Tensor& weights);

}  // namespace ferrule::cpu
