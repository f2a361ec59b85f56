#pragma once

#include "loop/expr.h"

/// Conversions of the floats narrower than float32, by integer arithmetic on their bits. They agree with Scalar::cast.
namespace ferrule::loop {

Expr widen_to_float32(const Expr& x);
Expr narrow_from_float32(DType dtype, const Expr& x);

/// Truncates a float64, and sets the last bit if that lost anything. Rounding the result to a type at least two bits
/// narrower gives what rounding `x` directly would.
Expr round_to_odd_float32(const Expr& x);

}  // namespace ferrule::loop
