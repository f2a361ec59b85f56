#pragma once

#include <span>

#include "ffi/any.h"

namespace ferrule::tuning {

/// One minus the cosine similarity, for the output that has changed most. A change in a shape, a string or an element
/// that is not finite counts as 1. A lone number has no direction, so it counts half its relative change squared, which
/// is what the same change across a vector would give.
double output_error(std::span<const ffi::Any> outputs, std::span<const ffi::Any> exact);

}  // namespace ferrule::tuning
