#include "codegen/llvm/statements.h"

#include <llvm-c/DebugInfo.h>

#include <array>
#include <map>

#include "base/tensor.h"
#include "loop/gpu.h"
#include "loop/walk.h"

namespace ferrule::codegen {

using namespace loop;

namespace {

bool is_short(const For& loop) {
  // The turns of a kernel on tensor cores are so long that a few of them overflow the cache of instructions.
  if (has_statement<WarpProduct>(loop.body) && has_statement<Barrier>(loop.body)) return false;
  return loop.begin.integer() && loop.end.integer() &&
         (*loop.end.integer() - *loop.begin.integer()) / loop.step <= most_unrolled_trips;
}

void ask_to_unroll(const Ir& ir, Value back_edge) {
  const std::string_view kind = "llvm.loop";
  const std::string_view request = "llvm.loop.unroll.full";
  LLVMMetadataRef name = LLVMMDStringInContext2(ir.context(), request.data(), request.size());
  // A loop's node starts with itself.
  std::array parts = {LLVMTemporaryMDNode(ir.context(), nullptr, 0), LLVMMDNodeInContext2(ir.context(), &name, 1)};
  LLVMMetadataRef node = LLVMMDNodeInContext2(ir.context(), parts.data(), parts.size());
  LLVMMetadataReplaceAllUsesWith(parts[0], node);
  LLVMSetMetadata(back_edge, LLVMGetMDKindIDInContext(ir.context(), kind.data(), kind.size()),
                  LLVMMetadataAsValue(ir.context(), node));
}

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

/// Gives each constant multiple of a loop's counter a counter of its own, unless an addressing mode can form it.
/// `counter` is a phi with two incoming values: from before the loop, and from the builder's block.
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

}  // namespace

void add_attribute(const Ir& ir, Value function, unsigned index, std::string_view name) {
  const unsigned kind = LLVMGetEnumAttributeKindForName(name.data(), name.size());
  LLVMAddAttributeAtIndex(function, index, LLVMCreateEnumAttribute(ir.context(), kind, 0));
}

StmtEmitter::StmtEmitter(const Ir& ir, Value function) : ir_(ir), function_(function), expressions_(ir) {
  ir_.move_to(LLVMAppendBasicBlockInContext(ir_.context(), function, "entry"));
}

void StmtEmitter::emit(const Block& block) {
  expressions_.in_scope([&] {
    for (const Stmt& stmt : block) {
      expressions_.forget();
      emit(stmt);
    }
  });
}

void StmtEmitter::emit(const Stmt& stmt) {
  stmt.visit(Overloaded{
      [&](const Let& let) { expressions_.define(let.variable, emit_as(let.variable, let.value)); },
      [&](const Assign& assign) { expressions_.assign(assign.variable, emit_as(assign.variable, assign.value)); },
      [&](const Store& store) { emit_store(ir_, expressions_, store); },
      [&](const Allocate& allocate) { allocate.is_shared ? emit_for_machine(stmt) : allocate_on_stack(allocate); },
      [&](const For& loop) {
        if (loop.kind != LoopKind::Serial) return emit_for_machine(stmt);
        Value begin = expressions_.emit_int64(loop.begin);
        emit_serial(loop, begin, expressions_.emit_int64(loop.end));
      },
      [&](const While& loop) { emit_while(loop); },
      [&](const If& branch) { emit_if(expressions_.emit(branch.condition), branch.then_body, branch.else_body); },
      [&](const auto&) { emit_for_machine(stmt); },
  });
}

void StmtEmitter::allocate_on_stack(const Allocate& allocate) {
  Value memory = ir_.allocate(LLVMArrayType2(ir_.type(DType::U8), allocate.bytes));
  LLVMSetAlignment(memory, buffer_alignment);
  expressions_.define(allocate.pointer, memory);
}

/// The test comes after the body, which is the shape that LLVM's loop passes expect.
void StmtEmitter::emit_serial(const For& loop, Value begin, Value end) {
  BasicBlock before = ir_.block();
  BasicBlock after = ir_.add_block("after");
  BasicBlock body = ir_.add_block("for");
  Value is_entered = ir_.compare(LLVMIntSLT, begin, end);
  if (is_entered == ir_.integer(DType::Bool, 1)) {
    LLVMBuildBr(ir_, body);
  } else {
    LLVMBuildCondBr(ir_, is_entered, body, after);
  }

  ir_.move_to(body);
  Value index = LLVMBuildPhi(ir_, ir_.type(DType::I64), "");
  expressions_.in_loop(before, [&] {
    expressions_.define(loop.variable, index);
    emit(loop.body);
  });
  Value next = LLVMBuildNSWAdd(ir_, index, int64(loop.step), "");
  LLVMAddIncoming(index, std::array{begin, next}.data(), std::array{before, ir_.block()}.data(), 2);
  const bool is_innermost = !has_statement<For, While>(loop.body);
  if (is_innermost && !ir_.is_gpu()) reduce_strides(ir_, index, loop.step);
  Value back_edge = LLVMBuildCondBr(ir_, ir_.compare(LLVMIntSLT, next, end), body, after);
  if (is_innermost && ir_.is_gpu() && is_short(loop)) ask_to_unroll(ir_, back_edge);
  ir_.move_to(after);
}

void StmtEmitter::emit_while(const While& loop) {
  BasicBlock after = ir_.add_block("after");
  BasicBlock body = ir_.add_block("body");
  BasicBlock test = ir_.add_block("while");
  BasicBlock before = ir_.block();
  LLVMBuildBr(ir_, test);
  expressions_.in_loop(before, [&] {
    ir_.move_to(test);
    LLVMBuildCondBr(ir_, expressions_.emit(loop.condition), body, after);
    emit_between(body, loop.body, test);
  });
  ir_.move_to(after);
}

void StmtEmitter::emit_if(Value condition, const Block& then_body, const Block& else_body) {
  BasicBlock after = ir_.add_block("after");
  BasicBlock otherwise = else_body.empty() ? after : ir_.add_block("else");
  BasicBlock then = ir_.add_block("then");
  LLVMBuildCondBr(ir_, condition, then, otherwise);
  emit_between(then, then_body, after);
  if (otherwise != after) emit_between(otherwise, else_body, after);
  ir_.move_to(after);
}

void StmtEmitter::emit_between(BasicBlock start, const Block& block, BasicBlock next) {
  ir_.move_to(start);
  emit(block);
  LLVMBuildBr(ir_, next);
}

Value StmtEmitter::emit_as(const Expr& variable, const Expr& value) {
  if (value->is_literal) return ir_.constant(value->value.cast(variable.dtype()), variable.lanes());
  if (value.type() != variable.type()) {
    throw internal_error("'{}' is {}, and is given {}", variable->name, to_string(variable.type()),
                         to_string(value.type()));
  }
  return expressions_.emit(value);
}

void StmtEmitter::unless(Value condition, FunctionRef<void()> emit_failure) {
  BasicBlock passed = ir_.add_block("passed");
  BasicBlock failed = LLVMAppendBasicBlockInContext(ir_.context(), function_, "failed");
  mark_likely(LLVMBuildCondBr(ir_, condition, passed, failed));
  ir_.move_to(failed);
  emit_failure();
  ir_.move_to(passed);
}

void StmtEmitter::mark_likely(Value branch) const {
  const std::string_view label = "branch_weights";
  const std::string_view kind = "prof";
  std::array weights = {LLVMMDStringInContext2(ir_.context(), label.data(), label.size()),
                        LLVMValueAsMetadata(ir_.integer(DType::I32, 1 << 20)),
                        LLVMValueAsMetadata(ir_.integer(DType::I32, 1))};
  LLVMMetadataRef node = LLVMMDNodeInContext2(ir_.context(), weights.data(), weights.size());
  LLVMSetMetadata(branch, LLVMGetMDKindIDInContext(ir_.context(), kind.data(), kind.size()),
                  LLVMMetadataAsValue(ir_.context(), node));
}

}  // namespace ferrule::codegen
