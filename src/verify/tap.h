#pragma once

#include "verify/trial.h"

namespace ferrule::verify {

/// Sees a float result of a node as it is made, and returns what the run goes on with. The tensor is only lent.
using Tap = FunctionRef<Tensor(const Node& node, const Tensor& result)>;

/// A run of the plain pipeline with a tap after each node of the user's model, those in branches and loops included.
/// A tap rounds a half-precision value, so the trial should be one that `carried_in_float32` gave.
Outputs run_plainly_with_tap(const Trial& trial, const Options& options, Tap tap);

}  // namespace ferrule::verify
