#pragma once

#include "loop/algebra/polynomial.h"

/// Canonical forms of floor division, for exact operands in canonical form. A result may be invalid.
namespace ferrule::loop::algebra {

Polynomial quotient(const Polynomial& x, const Polynomial& d);
Polynomial remainder(const Polynomial& x, const Polynomial& d);

/// (x // d) * d + x % d = x, wherever it occurs in a sum.
Polynomial rejoin_splits(Polynomial sum);

}  // namespace ferrule::loop::algebra
