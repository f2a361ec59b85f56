#pragma once

#include <vector>

#include "graph/type.h"
#include "loop/builder.h"

namespace ferrule::cpu {

/// Each addition may lose 2^-24 of a float32 sum, so with this many it stays within 1e-4 of the sum of magnitudes.
inline constexpr int64_t longest_float32_sum = 1024;

/// Keeps the float32 sums of a deep product from drifting. Before they grow too long they are moved into totals on the
/// stack and start again from zero. Where that happens depends only on the lengths that are added.
class BlockedSums {
 public:
  /// `sums` are vector variables that start at zero, and will get `depth` terms each, at most `longest` in a block.
  BlockedSums(loop::Builder& code, std::vector<loop::Expr> sums, const Dim& depth,
              int64_t longest = longest_float32_sum);

  using Block = FunctionRef<void(const loop::Expr& first, const loop::Expr& count)>;
  /// Cuts the next `terms` terms into blocks, for `block` to add to the sums.
  void add(const loop::Expr& terms, Block block);
  /// Leaves the whole sums in the variables.
  void finish();

 private:
  bool has_blocks() const { return totals_.pointer.defined(); }
  loop::Expr place_of(size_t sum) const;
  loop::Expr total_with(size_t sum) const;

  loop::Builder& code_;
  std::vector<loop::Expr> sums_;
  int64_t longest_;
  loop::Expr is_deep_;
  loop::Buffer totals_;
  loop::Expr length_;  // Of the sums, since they last started.
};

}  // namespace ferrule::cpu
