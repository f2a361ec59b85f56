#pragma once

#include "codegen/llvm/ir.h"

namespace ferrule::codegen {

/// A lanewise operation that `loop::expand` leaves alone, given the values of the node's operands.
Value emit_lanewise(const Ir& ir, const loop::Expr& node, std::span<const Value> operands);

}  // namespace ferrule::codegen
