#pragma once

#include "schedule/cpu/winograd_plan.h"

/// What a layer's weights say about the rounding errors of Winograd convolution.
namespace ferrule::cpu {

/// False of masks, counts and fixed filters, whose direct sums are exact or whose errors all lean one way, and of
/// weights with which hardly a window would pass the range check.
bool suit_winograd(const Tensor& weights);

/// The float32 scales of the range check in winograd_check.h. For each channel, one turns the magnitude of an input
/// into mass. Then, for each channel, one turns its square into energy. The last is the share of the heaviest window's
/// mass that every window of a patch must have.
Weight range_check_scales(const WinogradPlan& plan, const Tensor& weights);

}  // namespace ferrule::cpu
