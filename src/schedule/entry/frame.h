#pragma once

#include <unordered_map>
#include <unordered_set>

#include "graph/type.h"
#include "loop/builder.h"

namespace ferrule {

/// Writes the code that runs between kernels. All that this code remembers (symbols, sizes worked out from them, and
/// addresses) lies in one array of words, the frame, so it can be cut into small functions between any two steps.
class Frame {
 public:
  /// One word of the frame.
  struct Cell {
    loop::Buffer buffer;
    int64_t index = 0;

    loop::Expr value() const { return buffer[index]; }
    loop::Expr address() const { return buffer.advanced(index).pointer; }
  };

  /// The arena slot that the frame itself lies in.
  static constexpr int64_t own_slot = 0;

  loop::Builder code;

  /// Cells that are made one after another lie side by side.
  Cell new_cell(DType dtype);
  std::vector<Cell> new_size_cells(int64_t count);
  void store(const Cell& cell, const loop::Expr& value) { code.store(cell.buffer, cell.index, value); }
  /// The entry function's arguments: see runtime/abi.h.
  loop::Expr input_word(int64_t position, DType dtype) const { return loop::Buffer{inputs_, dtype}[position]; }
  loop::Expr weight_address(int64_t position) const { return loop::Buffer{weights_, DType::Handle}[position]; }

  bool is_bound(const Dim& symbol) const { return known_.contains(symbol); }
  /// Says where a symbol's value can be loaded from.
  void bind(const Dim& symbol, const loop::Expr& load);
  /// Code for an expression of the symbols. It is worked out once, and loaded from then on.
  loop::Expr evaluate(const Dim& dim);
  /// `first`, then the element type and the sizes: the way that services take a tensor's type.
  std::vector<loop::Expr> with_type(std::vector<loop::Expr> first, const TensorType& type);
  /// Whether a condition has still to be checked. If so, it is taken to be checked now.
  bool must_check(const loop::Expr& condition);
  /// For code that may not run: afterwards, what it has bound, worked out or checked is forgotten.
  void conditionally(FunctionRef<void()> write);

  /// Calls `write` for 0 to count - 1, and moves what it writes into functions of bounded size. The code of one call
  /// may not use the variables of another.
  void in_parts(size_t count, FunctionRef<void(size_t)> write);
  /// The entry function, which runs all that has been written, and then its parts.
  std::vector<loop::Function> finish();

 private:
  loop::Expr compute(const Dim& dim);
  loop::Stmt outline(loop::Block body);

  loop::Expr words_ = loop::variable("frame", DType::Handle);
  loop::Expr inputs_ = loop::variable("inputs", DType::Handle);
  loop::Expr weights_ = loop::variable("weights", DType::Handle);
  int64_t cell_count_ = 0;
  std::vector<loop::Function> parts_;

  std::unordered_map<Dim, loop::Expr, loop::ExprHash, loop::ExprSame> known_;
  std::unordered_set<loop::Expr, loop::ExprHash, loop::ExprSame> checked_;
  // Their keys in the order they were added.
  std::vector<Dim> known_order_;
  std::vector<loop::Expr> checked_order_;
};

}  // namespace ferrule
