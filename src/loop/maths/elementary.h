#pragma once

#include "loop/expr.h"

namespace ferrule::loop {

Expr any_lane(const Expr& condition);

/// Elementary functions as plain arithmetic. A lane's result does not depend on the number of lanes or on the other
/// lanes. Each is within 4 units in the last place, subnormal results included, and follows C on NaN, infinities and
/// signed zeros.
namespace float32 {

/// For a processor that scales by a power of two: exp(x) is fraction * 2^power, or else zero. The bits are `exp`'s.
struct ExpParts {
  Expr fraction;
  Expr power;
  Expr is_not_zero;

  explicit ExpParts(const Expr& x);
};

Expr exp(const Expr& x);
/// Quicker, for the x <= 0 of a softmax. It gives 0 in place of the subnormal numbers.
Expr exp_of_non_positive(const Expr& x);
Expr log(const Expr& x);
Expr erf(const Expr& x);
Expr tanh(const Expr& x);
Expr sigmoid(const Expr& x);
/// x * sigmoid(x), in fewer operations than the two. It gives 0 where the sigmoid is below 2^-127.
Expr silu(const Expr& x);
/// Quicker than `erf`, whose relative accuracy near 0 the sum would lose. It is within 2^-22.
Expr one_plus_erf(const Expr& x);
Expr sin(const Expr& x);
Expr cos(const Expr& x);
Expr tan(const Expr& x);
Expr asin(const Expr& x);
Expr acos(const Expr& x);
Expr atan(const Expr& x);
Expr sinh(const Expr& x);
Expr cosh(const Expr& x);
Expr asinh(const Expr& x);
Expr acosh(const Expr& x);
Expr atanh(const Expr& x);
Expr pow(const Expr& x, const Expr& y);

}  // namespace float32

namespace float64 {

Expr exp(const Expr& x);
Expr log(const Expr& x);
Expr tanh(const Expr& x);
Expr sigmoid(const Expr& x);

}  // namespace float64
}  // namespace ferrule::loop
