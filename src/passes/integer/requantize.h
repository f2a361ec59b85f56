#pragma once

#include "graph/value.h"

namespace ferrule::passes {

/// A rule for a quantize node whose input is made of dequantised integers by sums, products and clamps. Its division
/// moves into their scales, and its bytes are made as `byte`, which is what the target's products read.
Value requantize(Value y, DType byte);

}  // namespace ferrule::passes
