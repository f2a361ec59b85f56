#pragma once

#include "loop/expr.h"

namespace ferrule::loop {

/// Holds any sum or product of two int64s.
using WideInteger = __int128_t;

/// Rounds down. The divisor is positive.
template <typename Integer>
constexpr Integer floor_quotient(Integer dividend, Integer divisor) {
  return dividend / divisor - (dividend % divisor < 0 ? 1 : 0);
}

/// Everything that a type holds. A uint64 is bounded by its bits read as an int64.
Interval bounds_of(DType dtype);

/// The bounds of a node that has operands, worked out from theirs.
Interval derive_bounds(const ExprNode& node);

/// The bounds of a product that is known not to overflow.
Interval product_bounds(Interval a, Interval b);

constexpr bool contains(Interval outer, Interval inner) { return outer.min <= inner.min && inner.max <= outer.max; }

}  // namespace ferrule::loop
