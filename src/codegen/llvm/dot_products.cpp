#include "codegen/llvm/instructions.h"

#include <array>

namespace ferrule::codegen {
namespace {

using enum DType;

struct Instruction {
  DType left;
  DType sum;
  int vector_bytes;
  std::string_view feature;
  std::string_view intrinsic;
  bool takes_sum;  ///< As its first argument. Otherwise an addition follows.
};

// The first that fits is used.
constexpr auto instructions = std::to_array<Instruction>({
    {U8, I32, 16, "avxvnni", "llvm.x86.avx512.vpdpbusd.128", true},
    {U8, I32, 32, "avxvnni", "llvm.x86.avx512.vpdpbusd.256", true},
    {U8, I32, 16, "avx512vnni", "llvm.x86.avx512.vpdpbusd.128", true},
    {U8, I32, 32, "avx512vnni", "llvm.x86.avx512.vpdpbusd.256", true},
    {U8, I32, 64, "avx512vnni", "llvm.x86.avx512.vpdpbusd.512", true},
    {I8, I32, 16, "dotprod", "llvm.aarch64.neon.sdot", true},

    {U8, I16, 16, "ssse3", "llvm.x86.ssse3.pmadd.ub.sw.128", false},
    {U8, I16, 32, "avx2", "llvm.x86.avx2.pmadd.ub.sw", false},
    {U8, I16, 64, "avx512bw", "llvm.x86.avx512.pmaddubs.w.512", false},

    {I16, I32, 16, "avxvnni", "llvm.x86.avx512.vpdpwssd.128", true},
    {I16, I32, 32, "avxvnni", "llvm.x86.avx512.vpdpwssd.256", true},
    {I16, I32, 16, "avx512vnni", "llvm.x86.avx512.vpdpwssd.128", true},
    {I16, I32, 32, "avx512vnni", "llvm.x86.avx512.vpdpwssd.256", true},
    {I16, I32, 64, "avx512vnni", "llvm.x86.avx512.vpdpwssd.512", true},
    {I16, I32, 16, "sse3", "llvm.x86.sse2.pmadd.wd", false},
    {I16, I32, 32, "avx2", "llvm.x86.avx2.pmadd.wd", false},
    {I16, I32, 64, "avx512bw", "llvm.x86.avx512.pmaddw.d.512", false},

    {BF16, F32, 16, "avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.128", true},
    {BF16, F32, 32, "avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.256", true},
    {BF16, F32, 64, "avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.512", true},
    {BF16, F32, 16, "bf16", "llvm.aarch64.neon.bfdot", true},
});

const Instruction* instruction_for(const Target& target, const loop::Expr& node) {
  for (const Instruction& instruction : instructions) {
    if (instruction.left == node.operand(0).dtype() && instruction.sum == node.dtype() &&
        instruction.vector_bytes == node.lanes() * bytes_of(node.dtype()) && has_feature(target, instruction.feature)) {
      return &instruction;
    }
  }
  return nullptr;
}

/// Arm's intrinsics are overloaded on the types of the sum and of the factors.
std::vector<LLVMTypeRef> overloads_for(const Ir& ir, const loop::Expr& node) {
  if (!ir.is_arm()) return {};
  const loop::Type factor = node.operand(0).type();
  return {ir.type(node.type()),
          factor.dtype == BF16 ? ir.vector_of(LLVMBFloatTypeInContext(ir.context()), factor.lanes) : ir.type(factor)};
}

}  // namespace

bool has_dot_instruction(const Target& target, const loop::Expr& node) {
  return instruction_for(target, node) != nullptr;
}

Value emit_dot_product(const Ir& ir, const loop::Expr& node, Value a, Value b, Value sum) {
  const Instruction& instruction = *instruction_for(ir.target(), node);
  std::vector<LLVMTypeRef> overloads = overloads_for(ir, node);
  std::vector<Value> arguments = instruction.takes_sum ? std::vector{sum, a, b} : std::vector{a, b};

  // Releases of LLVM differ in the lanes that they declare the factors with.
  const unsigned id = LLVMLookupIntrinsicID(instruction.intrinsic.data(), instruction.intrinsic.size());
  std::array<LLVMTypeRef, 3> parameters{};
  LLVMGetParamTypes(LLVMIntrinsicGetType(ir.context(), id, overloads.data(), overloads.size()), parameters.data());
  for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = LLVMBuildBitCast(ir, arguments[i], parameters.at(i), "");

  Value result = ir.intrinsic(instruction.intrinsic, std::move(overloads), std::move(arguments));
  return instruction.takes_sum || LLVMIsNull(sum) != 0 ? result : ir.binary(LLVMAdd, sum, result);
}

}  // namespace ferrule::codegen
