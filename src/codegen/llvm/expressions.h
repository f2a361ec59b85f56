#pragma once

#include <unordered_map>

#include "codegen/llvm/ir.h"
#include "loop/stmt.h"

namespace ferrule::codegen {

/// Emits the expressions of one function, and knows what its variables stand for. Scalar integer arithmetic is placed
/// outside the loops that it does not depend on.
class ExprEmitter {
 public:
  explicit ExprEmitter(const Ir& ir) : ir_(ir) {}

  /// A node that is shared is emitted once, until `forget` is called.
  Value emit(const loop::Expr& expr);
  /// An integer or address, as an int64.
  Value emit_int64(const loop::Expr& expr);
  /// Of the element at a scalar index.
  Value emit_address(DType dtype, const loop::Expr& pointer, const loop::Expr& index);
  /// To be called between statements, which may change memory and variables.
  void forget();

  void define(const loop::Expr& variable, Value value);
  void assign(const loop::Expr& variable, Value value);
  /// The variables that `body` defines end with it.
  void in_scope(FunctionRef<void()> body);
  /// `before` is the block that the loop is entered from.
  void in_loop(BasicBlock before, FunctionRef<void()> body);

 private:
  struct Binding {
    Value value = nullptr;  ///< For a mutable variable, its address.
    int depth = 0;          ///< The number of loops around its definition.
  };

  Value emit_here(const loop::Expr& expr);
  Value emit_at(int depth, const loop::Expr& expr);
  Value emit_node(const loop::Expr& node);
  Value emit_if_then_else(const loop::Expr& node);
  Value emit_ramp(const loop::Expr& node);
  Value emit_shuffle(const loop::Expr& node);
  /// The number of loops that the expression must stay inside.
  int depth_of(const loop::Expr& expr);
  Binding binding_of(const loop::Expr& variable) const;
  void forget_since(size_t count);

  const Ir& ir_;
  std::unordered_map<uint64_t, Binding> bindings_;
  /// For each definition in scope, its variable's id and the binding that it hides, if any.
  std::vector<std::pair<uint64_t, Binding>> definitions_;

  /// For each loop around the current statement, outermost first, the block before it.
  std::vector<BasicBlock> loop_entries_;
  /// The number of those loops that are around the builder's position.
  int depth_ = 0;

  // These hold on to their nodes, so that the address of an expanded one is not used again meanwhile.
  std::unordered_map<const loop::ExprNode*, std::pair<loop::Expr, int>> depths_;
  std::unordered_map<const loop::ExprNode*, Value> values_;
  std::vector<loop::Expr> emitted_;  ///< The keys of `values_`, in order.
};

/// Whether the node is an exponential that the target can finish with one instruction, as `emit_exp` does.
bool has_scaling_instruction(const Target& target, const loop::Expr& node);
Value emit_exp(const Ir& ir, ExprEmitter& expressions, const loop::Expr& node);

Value emit_load(const Ir& ir, ExprEmitter& expressions, const loop::Expr& load);
void emit_store(const Ir& ir, ExprEmitter& expressions, const loop::Store& store);

/// The address of `pointer[index]` as a chain of offsets: one for each loop that it varies in, outermost first, and a
/// constant last. Once each offset is hoisted, the accesses of an unrolled tile are a few registers and many
/// displacements. `depth_of` gives the number of loops that an expression must stay inside.
loop::Expr address_by_depth(const loop::Expr& pointer, const loop::Expr& index, int element_bytes,
                            FunctionRef<int(const loop::Expr&)> depth_of);

}  // namespace ferrule::codegen
