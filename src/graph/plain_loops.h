#pragma once

#include "graph/op.h"
#include "loop/builder.h"

namespace ferrule {

/// Computes a formula or a procedure with scalar loops. Floats are reduced in float64, so that this can be the
/// reference for faster code. Returns about how many steps the loops take.
double write_plain_loops(loop::Builder& code, const Op& op, const Stored& result, std::span<const Operand> inputs);

}  // namespace ferrule
