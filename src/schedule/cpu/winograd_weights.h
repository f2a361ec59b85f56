#pragma once

#include "schedule/cpu/winograd_plan.h"

/// What a layer's weights say about the rounding errors of Winograd convolution.
namespace ferrule::cpu {

/// False of masks, counts and fixed filters, whose direct sums are exact or whose errors all lean one way, and of
/// weights with which ordinary activations would fail the range check and be summed twice.
bool suit_winograd(const WinogradPlan& plan, const Tensor& weights);

/// The scales of the range check in winograd_check.h, as float32.
struct RangeScales {
  /// Where each part starts. There is a mass and an energy for each channel.
  static constexpr int64_t masses_at = 0;
  static int64_t energies_at(const WinogradPlan& plan) { return plan.channels; }
  static int64_t least_share_at(const WinogradPlan& plan) { return 2 * plan.channels; }

  static Weight packed(const WinogradPlan& plan, const Tensor& weights);
};

}  // namespace ferrule::cpu
