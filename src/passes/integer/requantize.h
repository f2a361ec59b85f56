#pragma once

#include "graph/value.h"

namespace ferrule::passes {

/// A rule for a quantize node: its bytes are made as `byte`, which is what the target's products read. If its input is
/// made of dequantised integers by sums, products and clamps, its division also moves into their scales.
Value requantize(Value y, DType byte);

}  // namespace ferrule::passes
