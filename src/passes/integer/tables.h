#pragma once

#include "graph/value.h"

namespace ferrule::passes {

/// A rule for a quantize node whose input is a costly function of one tensor of bytes, such as its sigmoid or GELU.
/// The function is worked out for all 256 bytes beforehand, and the results are looked up as `byte`.
Value look_up_in_table(Value y, DType byte);

}  // namespace ferrule::passes
