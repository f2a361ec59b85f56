#pragma once

#include <optional>

#include "loop/expr.h"
#include "loop/simplify.h"
#include "loop/traverse.h"

namespace ferrule {

/// What `index` grows by when `variable` grows by 1, if that is the same everywhere.
std::optional<loop::Expr> stride_along(const loop::Expr& index, const loop::Expr& variable);
/// Whether some load in `scalar` moves on to the next element when `variable` grows by 1.
bool reads_along(const loop::Expr& scalar, const loop::Expr& variable);

inline loop::Substitution operator+(loop::Substitution a, const loop::Substitution& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// An expression with values put in, and its indices simplified again.
inline loop::Expr value_at(const loop::Expr& expr, const loop::Substitution& values) {
  return loop::simplify(loop::substitute(expr, values));
}

}  // namespace ferrule
