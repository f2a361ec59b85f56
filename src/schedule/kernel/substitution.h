#pragma once

#include "loop/simplify.h"
#include "loop/traverse.h"

namespace ferrule {

inline loop::Substitution operator+(loop::Substitution a, const loop::Substitution& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// An expression with values put in, and its indices simplified again.
inline loop::Expr value_at(const loop::Expr& expr, const loop::Substitution& values) {
  return loop::simplify(loop::substitute(expr, values));
}

}  // namespace ferrule
