#pragma once

#include <optional>

#include "loop/expr.h"

/// Algebra on scalar int64 expressions and the conditions made of them: sizes and indices, which do not overflow.
/// Whatever else an expression holds (floats, loads) is kept as it is, with its own indices simplified.
namespace ferrule::loop {

/// The canonical form: a sum of products in a fixed order, with the bounds and extents of variables put to use.
/// Sizes that are equal by ordinary algebra come out `same`. An integer literal comes out as an int64.
Expr simplify(const Expr& expr);

/// False means only that no proof was found.
bool can_prove(const Expr& condition);

/// `dividend / divisor` where that is a polynomial identity, as in (6 * n * m + 2 * n) / (2 * n).
std::optional<Expr> divide_exactly(const Expr& dividend, const Expr& divisor);

/// The value with every variable at its typical value. For costs only.
int64_t estimate(const Expr& expr);

}  // namespace ferrule::loop
