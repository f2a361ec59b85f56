#include "codegen/llvm/expressions.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "codegen/llvm/casts.h"
#include "codegen/llvm/lanewise.h"
#include "codegen/llvm/memory.h"
#include "loop/maths/expand.h"

namespace ferrule::codegen {

using enum loop::Operation;
using loop::Expr;

Value ExprEmitter::emit(const Expr& expr) {
  if (const auto known = values_.find(expr.get()); known != values_.end()) return known->second;
  const Expr simpler = loop::expand(expr, ir_.has_half_conversion());
  Value value = simpler.defined() ? emit(simpler) : emit_node(expr);
  values_.emplace(expr.get(), value);
  emitted_.push_back(expr);
  return value;
}

Value ExprEmitter::emit_int64(const Expr& expr) { return emit_cast(ir_, emit(expr), expr.type(), DType::I64); }

void ExprEmitter::define(const Expr& variable, Value value) {
  Value binding = variable->is_mutable ? ir_.allocate(LLVMTypeOf(value)) : value;
  definitions_.emplace_back(variable->id, std::exchange(bindings_[variable->id], binding));
  if (variable->is_mutable) assign(variable, value);
}

void ExprEmitter::assign(const Expr& variable, Value value) {
  if (!variable->is_mutable) throw internal_error("'{}' is assigned to, and is not mutable", variable->name);
  LLVMBuildStore(ir_, value, binding_of(variable));
}

void ExprEmitter::in_scope(FunctionRef<void()> body) {
  const size_t outside = definitions_.size();
  body();
  for (; definitions_.size() > outside; definitions_.pop_back()) {
    bindings_[definitions_.back().first] = definitions_.back().second;
  }
}

Value ExprEmitter::emit_node(const Expr& node) {
  const auto operand = [&](size_t i) { return emit(node.operand(i)); };
  switch (node.operation()) {
    case Constant: return ir_.constant(node->value.cast(node.dtype()), node.lanes());
    case Variable: return node->is_mutable ? ir_.load(node.type(), binding_of(node)) : binding_of(node);
    case Cast: return emit_cast(ir_, operand(0), node.operand(0).type(), node.dtype());
    case Bitcast: return emit_bitcast(ir_, operand(0), node.operand(0).type(), node.dtype());
    case IfThenElse: return emit_if_then_else(node);
    case Load: return emit_load(ir_, *this, node);
    case Offset: {
      Value pointer = operand(0);
      return ir_.element(DType::U8, pointer, emit_int64(node.operand(1)));
    }
    case Ramp: return emit_ramp(node);
    case Splat: return ir_.splat(operand(0), node.lanes());
    case Shuffle: return emit_shuffle(node);
    default: {
      std::array<Value, 3> operands{};
      for (size_t i = 0; i < node->operands.size(); ++i) operands.at(i) = operand(i);
      return emit_lanewise(ir_, node, std::span(operands).first(node->operands.size()));
    }
  }
}

Value ExprEmitter::emit_if_then_else(const Expr& node) {
  Value condition = emit(node.operand(0));
  BasicBlock join = ir_.add_block("chosen");
  BasicBlock second = ir_.add_block("second");
  std::array blocks = {ir_.add_block("first"), second};
  LLVMBuildCondBr(ir_, condition, blocks[0], blocks[1]);

  std::array<Value, 2> values{};
  for (size_t side = 0; side < 2; ++side) {
    const size_t emitted_outside = emitted_.size();
    ir_.move_to(blocks[side]);
    values[side] = emit(node.operand(side + 1));
    blocks[side] = ir_.block();
    LLVMBuildBr(ir_, join);
    forget_since(emitted_outside);
  }
  ir_.move_to(join);
  Value chosen = LLVMBuildPhi(ir_, ir_.type(node.type()), "");
  LLVMAddIncoming(chosen, values.data(), blocks.data(), 2);
  return chosen;
}

Value ExprEmitter::emit_ramp(const Expr& node) {
  const loop::Type type = node.type();
  if (is_narrow_float(type.dtype)) throw unsupported_error("a ramp of {} is not supported", long_name_of(type.dtype));
  Value base = ir_.splat(emit(node.operand(0)), type.lanes);
  Value stride = ir_.splat(emit(node.operand(1)), type.lanes);
  Value steps = ir_.from_lanes(type, [&](int i) { return ir_.integer(type.dtype, i); });
  if (is_float(type.dtype)) return ir_.binary(LLVMFAdd, base, ir_.binary(LLVMFMul, steps, stride));
  return wrap_to_width(ir_, ir_.binary(LLVMAdd, base, ir_.binary(LLVMMul, steps, stride)), type);
}

Value ExprEmitter::emit_shuffle(const Expr& node) {
  const std::vector<int>& order = node->lane_order;
  const int lanes = node.operand(0).lanes();
  const std::array sources = {emit(node->operands.front()), emit(node->operands.back())};
  if (lanes > 1 && node.lanes() > 1) return ir_.shuffle(sources[0], sources[1], order);
  return ir_.from_lanes(node.type(), [&](int i) { return ir_.lane(sources.at(order[i] / lanes), order[i] % lanes); });
}

Value ExprEmitter::binding_of(const Expr& variable) const {
  const auto found = bindings_.find(variable->id);
  if (found == bindings_.end() || found->second == nullptr) {
    throw internal_error("'{}' is used where it is not defined", variable->name);
  }
  return found->second;
}

void ExprEmitter::forget_since(size_t count) {
  for (; emitted_.size() > count; emitted_.pop_back()) values_.erase(emitted_.back().get());
}

}  // namespace ferrule::codegen
