#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "schedule/fusion/fusion.h"

namespace ferrule {

/// A copy of a group in which each size that takes a division or a choice to compute is a plain variable.
///
/// Deep in a network a size is something like (width + 31) // 32. A kernel that is handed it ready-made has short
/// indices, compiles several times faster, and is the same code as its twin at another depth.
class SimpleSizes {
 public:
  explicit SimpleSizes(const Group& original);
  SimpleSizes(const SimpleSizes&) = delete;
  SimpleSizes& operator=(const SimpleSizes&) = delete;

  const Group& group() const { return group_; }
  Value original_of(Value copy) const { return originals_.at(copy.id()); }
  Dim original_of(const Dim& size) const;

 private:
  template <typename T>
  using ExprMap = std::unordered_map<loop::Expr, T, loop::ExprHash, loop::ExprSame>;

  Dim new_variable(const Dim& meaning, loop::Interval bounds);
  void name_if_simple(const Dim& size);
  Dim replace(const Dim& size);
  Value copy(Value original);
  const Node* copy(const Node& original);

  Group group_;
  std::deque<Node> nodes_;
  std::map<int, ValueData> values_;
  std::map<int, Value> originals_;
  ExprMap<Dim> replacements_;
  ExprMap<Dim> meanings_;
};

}  // namespace ferrule
