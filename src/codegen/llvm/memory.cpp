#include "codegen/llvm/expressions.h"

#include <algorithm>

#include "base/error.h"
#include "codegen/llvm/instructions.h"
#include "loop/arithmetic.h"
#include "loop/gpu.h"

namespace ferrule::codegen {
namespace {

using enum loop::Operation;
using loop::Expr;
using loop::Type;

Type type_in_memory(Type type) { return type.dtype == DType::Bool ? type.with(DType::U8) : type; }

/// A shuffle of `lanes` lanes that counts up to `last` and stays there.
std::vector<int> first_lanes(int last, int lanes) {
  std::vector<int> order(lanes);
  for (int i = 0; i < lanes; ++i) order[i] = std::min(i, last);
  return order;
}

/// One lane of a vector that was loaded whole and perhaps cast, if it was. Loading it again beats extracting it.
Expr lane_from_memory(const Expr& vector, int lane) {
  if (vector.operation() == Cast) {
    const Expr narrow = lane_from_memory(vector.operand(0), lane);
    return narrow.defined() ? loop::cast(vector.dtype(), narrow) : narrow;
  }
  if (vector.operation() != Load || vector->operands.size() > 2 || vector.operand(1).operation() != Ramp) return {};
  return loop::Buffer{vector.operand(0), vector.dtype()}[loop::shuffle({vector.operand(1)}, {lane})];
}

/// A vector of indices as one int64 for all lanes, plus an int32 that is not negative for each.
struct NarrowOffsets {
  Expr base;
  Expr offsets;

  static std::optional<NarrowOffsets> of(const Expr& index) {
    if (index.operation() == Cast && index.operand(0).dtype() == DType::I32 && index.operand(0)->bounds.min >= 0)
      return NarrowOffsets{int64_t{0}, index.operand(0)};
    for (size_t side = 0; index.operation() == Add && side < 2; ++side) {
      if (index.operand(side).operation() != Splat) continue;
      if (const std::optional<NarrowOffsets> rest = of(index.operand(1 - side)))
        return NarrowOffsets{rest->base + index.operand(side).operand(0), rest->offsets};
    }
    return std::nullopt;
  }
};

/// The elements that one load or store touches.
class Access {
 public:
  Access(const Ir& ir, ExprEmitter& expressions, Type type, const Expr& pointer, const Expr& index, const Expr& mask)
      : ir_(ir), expressions_(expressions), type_(type), index_(index), pointer_(pointer) {
    if (index.lanes() != type.lanes) throw internal_error("{} indices address {}", index.lanes(), to_string(type));
    if (mask.defined()) mask_ = ir.splat(expressions.emit(mask), type.lanes / mask.lanes());
    has_one_mask_ = mask.defined() && (mask.lanes() == 1 || mask.operation() == Splat);
  }

  Value load() const {
    if (can_be_predicated()) return predicated_load(ir_, type_, first_address(), ir_.lane(mask_, 0));
    const bool has_masked_load = ir_.target().vector_bytes >= (bytes_of(type_.dtype) >= 4 ? 32 : 64);
    if (const int count = leading_lanes(); count > 1 && !has_masked_load) return load_leading(count);
    if (mask_ != nullptr && !type_.is_vector()) return ir_.lane(masked_load(mask_), 0);
    if (mask_ != nullptr) return masked_load(is_split() && LLVMIsConstant(mask_) == 0 ? opaque_mask() : mask_);
    if (is_contiguous()) return aligned(ir_.load(type_, first_address()));
    if (index_.operation() == Splat) return ir_.splat(ir_.load(type_.dtype, first_address()), type_.lanes);
    if (const int stride = short_stride(); stride != 0) return load_strided(stride);
    // Separate loads are as quick as a gather instruction on the best processors, and much quicker on the rest.
    return ir_.from_lanes(type_, [&](int i) { return ir_.load(type_.dtype, lane_address(i)); });
  }

  void store(Value value) const {
    if (can_be_predicated()) return predicated_store(ir_, type_, first_address(), ir_.lane(mask_, 0), value);
    // Before AVX-512, a masked store is either slow or missing.
    if (const int count = leading_lanes(); count > 1 && ir_.target().vector_bytes < 64) {
      Value part = ir_.shuffle(value, value, first_lanes(count, count));
      aligned(LLVMBuildStore(ir_, part, first_address()));
    } else if (mask_ != nullptr) {
      Value address = masked_address();
      ir_.intrinsic(is_contiguous() ? "llvm.masked.store" : "llvm.masked.scatter", {vector_type(), LLVMTypeOf(address)},
                    {as_vector(value), address, alignment(), as_vector(mask_)});
    } else if (is_contiguous()) {
      aligned(LLVMBuildStore(ir_, value, first_address()));
    } else {
      for (int i = 0; i < type_.lanes; ++i) {
        Value address = lane_address(i);
        LLVMBuildStore(ir_, ir_.lane(value, i), address);
      }
    }
  }

 private:
  bool is_contiguous() const { return !type_.is_vector() || (index_.operation() == Ramp && index_.operand(1).is(1)); }

  /// Whether it is in a GPU's global memory, straight through one of the kernel's parameters.
  bool is_global() const { return ir_.is_gpu() && LLVMIsAArgument(expressions_.emit(pointer_)) != nullptr; }

  int64_t aligned_bytes() const {
    const bool starts_aligned = is_global() || (ir_.is_gpu() && LLVMIsConstant(expressions_.emit(pointer_)) != 0);
    return starts_aligned ? loop::alignment_of(type_.dtype, index_) : bytes_of(type_.dtype);
  }

  int64_t bytes() const { return int64_t{type_.lanes} * bytes_of(type_.dtype); }

  bool can_be_predicated() const { return has_one_mask_ && is_global() && aligned_bytes() == bytes() && bytes() >= 2; }

  /// If the access is contiguous and a constant mask keeps just its first lanes, how many. Otherwise 0.
  int leading_lanes() const {
    if (mask_ == nullptr || LLVMIsConstant(mask_) == 0 || !is_contiguous()) return 0;
    int count = 0;
    for (int i = 0; i < type_.lanes; ++i) {
      if (LLVMIsNull(ir_.lane(mask_, i)) == 0 && count++ != i) return 0;
    }
    return count;
  }

  Value load_leading(int count) const {
    const Type part = {type_.dtype, count};
    return ir_.shuffle(aligned(ir_.load(part, first_address())), ir_.zero(part), first_lanes(count, type_.lanes));
  }

  /// The stride of a ramp that is best loaded as a few whole vectors, or 0.
  int short_stride() const {
    const int64_t stride = index_.operation() == Ramp && !ir_.is_gpu() ? index_.operand(1).integer().value_or(0) : 0;
    return stride >= -1 && stride <= type_.lanes / 2 && type_.lanes >= 4 ? static_cast<int>(stride) : 0;
  }

  /// Picks the lanes out of the vectors that cover them. The last of those ends with the last lane, so nothing beyond
  /// it is read.
  Value load_strided(int stride) const {
    const int lanes = type_.lanes;
    const int lowest = std::min(stride * (lanes - 1), 0);
    const int highest = std::max(stride * (lanes - 1), 0);
    Value first = first_address();
    Value picked = ir_.zero(type_);
    for (int next = lowest; next <= highest; next += lanes) {
      const int start = std::min(next, highest + 1 - lanes);
      std::vector<int> order(lanes);
      for (int i = 0; i < lanes; ++i) {
        const int place = i * stride - start;
        order[i] = place >= 0 && place < lanes ? lanes + place : i;
      }
      Value address = ir_.element(type_.dtype, first, ir_.integer(DType::I64, start));
      picked = ir_.shuffle(picked, aligned(ir_.load(type_, address)), order);
    }
    return picked;
  }

  /// For an index that is a scalar, a ramp or a splat.
  Value first_address() const {
    return expressions_.emit_address(type_.dtype, pointer_, type_.is_vector() ? index_.operand(0) : index_);
  }

  Value lane_address(int lane) const {
    if (index_.operation() == Ramp)
      return expressions_.emit_address(type_.dtype, pointer_, loop::shuffle({index_}, {lane}));
    if (const Expr position = lane_from_memory(index_, lane); position.defined()) {
      return expressions_.emit_address(type_.dtype, pointer_, position);
    }
    const std::optional<NarrowOffsets> narrow = NarrowOffsets::of(index_);
    if (narrow && type_.lanes % 2 == 0 && !ir_.is_gpu()) {
      // Moving a lane to a general register is the slow part, so each move takes two.
      Value pairs = ir_.convert(LLVMBitCast, expressions_.emit(narrow->offsets), {DType::I64, type_.lanes / 2});
      Value pair = ir_.lane(pairs, lane / 2);
      Value offset = lane % 2 == 0 ? ir_.binary(LLVMAnd, pair, ir_.integer(DType::I64, UINT32_MAX))
                                   : ir_.binary(LLVMLShr, pair, ir_.integer(DType::I64, 32));
      return ir_.element(type_.dtype, expressions_.emit_address(type_.dtype, pointer_, narrow->base), offset);
    }
    Value base = expressions_.emit(pointer_);
    return ir_.element(type_.dtype, base, ir_.lane(expressions_.emit_int64(index_), lane));
  }

  Value masked_address() const {
    if (is_contiguous()) return first_address();
    Value base = expressions_.emit(pointer_);
    return ir_.element(type_.dtype, base, expressions_.emit_int64(index_));
  }

  Value masked_load(Value mask) const {
    Value address = masked_address();
    return ir_.intrinsic(is_contiguous() ? "llvm.masked.load" : "llvm.masked.gather",
                         {vector_type(), LLVMTypeOf(address)},
                         {address, alignment(), as_vector(mask), LLVMConstNull(vector_type())});
  }

  /// Whether it takes several of x86's masked loads. The features decide, as `vector_bytes` may be another target's.
  bool is_split() const {
    const int register_bytes = has_feature(ir_.target(), "avx512f") ? 64 : 32;
    return has_feature(ir_.target(), "avx") && type_.lanes * bytes_of(type_.dtype) > register_bytes;
  }

  /// The mask, passed through an empty piece of assembly. When LLVM splits a load between registers and then finds the
  /// mask of one part to be all false, it may load that part with no mask at all.
  Value opaque_mask() const {
    LLVMTypeRef word = ir_.type(DType::I64);
    LLVMTypeRef bits = LLVMIntTypeInContext(ir_.context(), type_.lanes);
    LLVMTypeRef signature = LLVMFunctionType(word, &word, 1, 0);
    std::string text;
    std::string constraints = "=r,0";
    Value identity = LLVMGetInlineAsm(signature, text.data(), text.size(), constraints.data(), constraints.size(), 0, 0,
                                      LLVMInlineAsmDialectATT, 0);
    Value given = LLVMBuildZExtOrBitCast(ir_, LLVMBuildBitCast(ir_, mask_, bits, ""), word, "");
    Value hidden = LLVMBuildCall2(ir_, signature, identity, &given, 1, "");
    return LLVMBuildBitCast(ir_, LLVMBuildTruncOrBitCast(ir_, hidden, bits, ""), LLVMTypeOf(mask_), "");
  }

  // LLVM masks only vectors, so a scalar passes as a vector of one lane.
  LLVMTypeRef vector_type() const { return LLVMVectorType(ir_.type(type_.dtype), type_.lanes); }
  Value as_vector(Value value) const {
    return type_.is_vector() ? value : LLVMBuildBitCast(ir_, value, LLVMVectorType(LLVMTypeOf(value), 1), "");
  }

  Value alignment() const { return ir_.integer(DType::I32, bytes_of(type_.dtype)); }
  Value aligned(Value instruction) const {
    LLVMSetAlignment(instruction, aligned_bytes());
    return instruction;
  }

  const Ir& ir_;
  ExprEmitter& expressions_;
  Type type_;
  const Expr& index_;
  const Expr& pointer_;
  Value mask_ = nullptr;
  bool has_one_mask_ = false;  ///< For all lanes.
};

}  // namespace

Value emit_load(const Ir& ir, ExprEmitter& expressions, const Expr& load) {
  const Type stored = type_in_memory(load.type());
  const Expr mask = load->operands.size() > 2 ? load.operand(2) : Expr();
  Value value = Access(ir, expressions, stored, load.operand(0), load.operand(1), mask).load();
  return emit_cast(ir, wrap_to_width(ir, value, stored), stored, load.dtype());
}

void emit_store(const Ir& ir, ExprEmitter& expressions, const loop::Store& store) {
  const Type stored = type_in_memory(store.value.type());
  Value value = emit_cast(ir, expressions.emit(store.value), store.value.type(), stored.dtype);
  Access(ir, expressions, stored, store.pointer, store.index, store.mask).store(value);
}

}  // namespace ferrule::codegen
