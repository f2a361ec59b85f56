#pragma once

#include <vector>

#include "loop/expr.h"

namespace ferrule::loop {

/// A lanewise operation on operands that already have the right types, or something simpler with the same value. It
/// looks no deeper than the operands' own operands, and never changes a float result.
Expr fold(Operation operation, Type type, std::vector<Expr> operands);

/// The value of a constant, or of a constant in every lane.
std::optional<Scalar> uniform_constant(const Expr& x);

}  // namespace ferrule::loop
