#pragma once

#include "codegen/llvm/expressions.h"
#include "loop/stmt.h"

namespace ferrule::codegen {

Value emit_load(const Ir& ir, ExprEmitter& expressions, const loop::Expr& load);
void emit_store(const Ir& ir, ExprEmitter& expressions, const loop::Store& store);

}  // namespace ferrule::codegen
