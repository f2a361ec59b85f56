#pragma once

#include "loop/expr.h"

namespace ferrule::loop {

/// The same value as `node`, written with simpler operations on the same operands, or no expression if a code generator
/// is expected to emit the node itself. The result may hold nodes that expand in turn. What never expands:
/// - operations that only move bits (loads, shuffles, selects, bitcasts), on every type;
/// - casts among bools and integers, and among float32, float64 and the integers;
/// - casts between float16 and float32, if the target has an instruction for them;
/// - arithmetic on integers of at least 8 bits, float32 and float64, except for the powers of integers;
/// - the rarer float64 functions, which go to the C library. The remainder of float32 expands to one.
Expr expand(const Expr& node, bool has_half_conversion);

}  // namespace ferrule::loop
