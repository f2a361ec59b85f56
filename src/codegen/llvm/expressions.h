#pragma once

#include <unordered_map>

#include "codegen/llvm/ir.h"

namespace ferrule::codegen {

/// Emits the expressions of one function, and knows what its variables stand for.
class ExprEmitter {
 public:
  explicit ExprEmitter(const Ir& ir) : ir_(ir) {}

  /// A node that is shared is emitted once, until `forget` is called.
  Value emit(const loop::Expr& expr);
  /// An integer or address, as an int64.
  Value emit_int64(const loop::Expr& expr);
  /// To be called between statements, which may change memory and variables.
  void forget() { forget_since(0); }

  void define(const loop::Expr& variable, Value value);
  void assign(const loop::Expr& variable, Value value);
  /// The variables that `body` defines end with it.
  void in_scope(FunctionRef<void()> body);

 private:
  Value emit_node(const loop::Expr& node);
  Value emit_if_then_else(const loop::Expr& node);
  Value emit_ramp(const loop::Expr& node);
  Value emit_shuffle(const loop::Expr& node);
  Value binding_of(const loop::Expr& variable) const;
  void forget_since(size_t count);

  const Ir& ir_;
  /// By id: the value of an immutable variable, the address of a mutable one.
  std::unordered_map<uint64_t, Value> bindings_;
  /// For each definition in scope, its id and the binding that it hides, if any.
  std::vector<std::pair<uint64_t, Value>> definitions_;
  std::unordered_map<const loop::ExprNode*, Value> values_;
  /// The keys of `values_`, in order. Holding them keeps the addresses of expanded nodes from being reused.
  std::vector<loop::Expr> emitted_;
};

}  // namespace ferrule::codegen
