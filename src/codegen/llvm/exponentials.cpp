#include "codegen/llvm/expressions.h"

#include "loop/maths/elementary.h"

namespace ferrule::codegen {

bool has_scaling_instruction(const Target& target, const loop::Expr& node) {
  return node.operation() == loop::Operation::Exp && node.type() == loop::Type(DType::F32, 16) &&
         has_feature(target, "avx512f");
}

Value emit_exp(const Ir& ir, ExprEmitter& expressions, const loop::Expr& node) {
  constexpr int current_rounding = 4;
  const loop::float32::ExpParts parts(node.operand(0));
  Value fraction = expressions.emit(parts.fraction);
  Value power = expressions.emit(parts.power);
  Value mask = LLVMBuildBitCast(ir, expressions.emit(parts.is_not_zero), ir.type(DType::I16), "");
  return ir.intrinsic("llvm.x86.avx512.mask.scalef.ps.512", {},
                      {fraction, power, ir.zero(node.type()), mask, ir.integer(DType::I32, current_rounding)});
}

}  // namespace ferrule::codegen
