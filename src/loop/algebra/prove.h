#pragma once

#include "loop/algebra/polynomial.h"

/// Proofs about polynomials whose atoms are in canonical form. Each takes bounded time, and false means only that none
/// was found.
namespace ferrule::loop::algebra {

bool is_nonnegative(const Polynomial& p);

/// 0 <= p < limit
inline bool is_below(const Polynomial& p, const Polynomial& limit) {
  return is_nonnegative(p) && is_nonnegative(limit - p - 1);
}

/// Whether `size` is positive wherever `user` is in scope: inside a loop over n * m, neither n nor m is zero.
bool is_positive_around(const Polynomial& size, const Polynomial& user);

}  // namespace ferrule::loop::algebra
