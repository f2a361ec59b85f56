#pragma once

#include "graph/formula.h"
#include "loop/builder.h"

namespace ferrule {

/// The value of a formula, from scalar loops with nothing clever about them. Floats are reduced in float64, so that
/// this can be the reference for faster code.
loop::Expr write_plain_loops(loop::Builder& code, const Formula& formula);

}  // namespace ferrule
