#include "ops/near_zero.h"

#include <cmath>

#include "ops/elementwise.h"

namespace ferrule::ops {

// Both divide out the error that rounding `u` made.

Value log1p(Value x) {
  const Value u = 1 + x;
  return select(equal(u, 1) | equal(u, INFINITY), x, log(u) * (x / (u - 1)));
}

Value expm1(Value x) {
  const Value u = exp(x);
  return select(equal(u, 1), x, select(abs(x) < 1, (u - 1) * (x / log(u)), u - 1));
}

}  // namespace ferrule::ops
