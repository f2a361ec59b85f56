#pragma once

#include "codegen/llvm/ir.h"

namespace ferrule::codegen {

/// Whether the target has an instruction for a DotProduct node, at the node's width.
bool has_dot_instruction(const Target& target, const loop::Expr& node);

/// For a node that has one.
Value emit_dot_product(const Ir& ir, const loop::Expr& node, Value a, Value b, Value sum);

}  // namespace ferrule::codegen
