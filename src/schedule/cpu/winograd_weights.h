#pragma once

#include "schedule/cpu/winograd_plan.h"

/// What a layer's weights say about the rounding errors of Winograd convolution.
namespace ferrule::cpu {

/// False of masks, counts and fixed filters, whose direct sums are exact or whose errors all lean one way, and of
/// weights with which hardly a window would pass the range check.
bool suit_winograd(const Tensor& weights);

/// Two float32 vectors over the channels, one after the other, for the range check of winograd_check.h. The first turns
/// the magnitude of an input into mass, and the second turns its square into energy.
Weight range_check_scales(const WinogradPlan& plan, const Tensor& weights);

/// The error that a result may get from one input, as a share of what the bound allows for that input's own product.
double error_share(const WinogradPlan& plan);

}  // namespace ferrule::cpu
