#include "codegen/llvm/instructions.h"

#include <bit>
#include <numeric>

namespace ferrule::codegen {
namespace {

using loop::Type;

Value lanes_from(const Ir& ir, Value vector, int first, int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), first);
  return ir.shuffle(vector, vector, order);
}

/// From a table of `entries` int32, which fills one or more registers. Each instruction ignores the high bits of its
/// indices, and the next bit then chooses between the halves of a table that is too long for it.
Value permute_registers(const Ir& ir, Value table, int entries, Type type, Value index) {
  if (entries == type.lanes) {
    return ir.intrinsic(type.lanes == 16 ? "llvm.x86.avx512.permvar.si.512" : "llvm.x86.avx2.permd", {},
                        {table, index});
  }
  const int half = entries / 2;
  Value low = lanes_from(ir, table, 0, half);
  Value high = lanes_from(ir, table, half, half);
  if (type.lanes == 16 && half == 16) return ir.intrinsic("llvm.x86.avx512.vpermi2var.d.512", {}, {low, index, high});

  Value bit_as_sign = ir.binary(LLVMShl, index, ir.integer(type, 31 - std::countr_zero<unsigned>(half)));
  Value is_high = ir.compare(LLVMIntSLT, bit_as_sign, ir.zero(type));
  low = permute_registers(ir, low, half, type, index);
  return ir.select(is_high, permute_registers(ir, high, half, type, index), low);
}

}  // namespace

Value emit_permute(const Ir& ir, Type table_type, Value table, Type index_type, Value index) {
  const Type result = index_type.with(table_type.dtype);
  if (!table_type.is_vector()) return ir.splat(table, result.lanes);
  const bool has_instruction = (result.lanes == 8 && has_feature(ir.target(), "avx2")) ||
                               (result.lanes == 16 && has_feature(ir.target(), "avx512f"));
  if (has_instruction && table_type.lanes >= result.lanes) {
    Value words = ir.convert(LLVMBitCast, table, table_type.with(DType::I32));
    return ir.convert(LLVMBitCast, permute_registers(ir, words, table_type.lanes, index_type, index), result);
  }
  Value wrapped = ir.binary(LLVMAnd, index, ir.integer(index_type, table_type.lanes - 1));
  return ir.from_lanes(result, [&](int i) { return LLVMBuildExtractElement(ir, table, ir.lane(wrapped, i), ""); });
}

}  // namespace ferrule::codegen
