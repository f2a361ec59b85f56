#pragma once

#include "loop/algebra/polynomial.h"

/// Canonical forms of what is not a polynomial. Operands are in canonical form, and the integers among them are exact.
namespace ferrule::loop::algebra {

// choice.cpp: comparisons, logic, and choices between sizes.

Expr comparison(Operation operation, const Expr& a, const Expr& b);
Expr negation(const Expr& condition);
/// `operation` is And or Or.
Expr connective(Operation operation, const Expr& a, const Expr& b);
/// `operation` is Min or Max.
Expr extremum(Operation operation, const Expr& a, const Expr& b);

/// Whether a canonical condition compares exact integers.
bool compares_sizes(const Expr& condition);
/// The operands of a nest of one associative operation, or the expression itself.
std::vector<Expr> flatten(Operation operation, const Expr& expr);
/// select(a < b, a, b) and its like as a minimum or maximum; otherwise undefined.
Expr as_extremum(const Expr& condition, const Expr& a, const Expr& b);

// division.cpp: floor division. A result may be invalid.

Polynomial quotient(const Polynomial& x, const Polynomial& d);
Polynomial remainder(const Polynomial& x, const Polynomial& d);

/// (x // d) * d + x % d = x, wherever it occurs in a sum.
Polynomial rejoin_splits(Polynomial sum);

}  // namespace ferrule::loop::algebra
