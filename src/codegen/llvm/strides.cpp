#include "codegen/llvm/strides.h"

#include <array>
#include <map>

namespace ferrule::codegen {
namespace {

Value add_counter(const Ir& ir, Value counter, int64_t step, int64_t stride) {
  std::array blocks = {LLVMGetIncomingBlock(counter, 0), ir.block()};
  Value factor = ir.integer(DType::I64, stride);
  LLVMPositionBuilderBefore(ir, counter);
  Value scaled = LLVMBuildPhi(ir, ir.type(DType::I64), "");
  ir.move_to(blocks[0]);
  Value first = ir.binary(LLVMMul, LLVMGetIncomingValue(counter, 0), factor);
  ir.move_to(blocks[1]);
  Value next = ir.binary(LLVMAdd, scaled, ir.binary(LLVMMul, ir.integer(DType::I64, step), factor));
  LLVMAddIncoming(scaled, std::array{first, next}.data(), blocks.data(), 2);
  return scaled;
}

}  // namespace

void reduce_strides(const Ir& ir, Value counter, int64_t step) {
  std::map<int64_t, Value> counters;
  for (LLVMUseRef use = LLVMGetFirstUse(counter); use != nullptr; use = LLVMGetNextUse(use)) {
    Value product = LLVMGetUser(use);
    if (LLVMGetInstructionOpcode(product) != LLVMMul) continue;
    Value factor = LLVMIsAConstantInt(LLVMGetOperand(product, 1));
    const int64_t stride = factor == nullptr ? 0 : LLVMConstIntGetSExtValue(factor);
    if (stride <= 8) continue;
    if (!counters.contains(stride)) counters[stride] = add_counter(ir, counter, step, stride);
    LLVMReplaceAllUsesWith(product, counters[stride]);
  }
}

}  // namespace ferrule::codegen
