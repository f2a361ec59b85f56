#pragma once

#include "schedule/cpu/trees/forest.h"

namespace ferrule::cpu {

/// QuickScorer's way through small trees, with a row in each lane of a vector. It needs no gather.
///
/// A lane has a bit for each leaf of a tree, from left to right. Every split is tested, and clears the bits of its left
/// subtree in the rows that go right. The lowest bit that is left is then the row's leaf, whose value a permute finds.
/// A tree of over 32 leaves takes several words, one after the other.
class TreeBitvectors {
 public:
  /// The rows of a full block.
  static int64_t block_rows(const KernelWriter& kernel);
  /// Roughly what a block takes, however few of its rows there are. Nothing if the trees are too large or not float32.
  static std::optional<int64_t> block_cycles(const KernelWriter& kernel, const Forest& forest);

  TreeBitvectors(KernelWriter& kernel, const Forest& forest);

  /// Of uint32.
  int64_t scratch_size() const;
  /// Writes the results of the rows. It reads the keys of a full block, and up to a vector more.
  void write(const RowBlock& rows, const loop::Buffer& scratch) const;

 private:
  void transpose_keys(const loop::Buffer& by_row, const loop::Buffer& by_column) const;
  void apply_splits(const loop::Expr& word, const loop::Buffer& keys, const std::vector<loop::Expr>& bits) const;
  void combine_leaves(const loop::Expr& word, const std::vector<loop::Expr>& bits, const loop::Buffer& totals) const;
  loop::Expr lanes_of(int64_t vector, const loop::Expr& offset) const;

  KernelWriter& kernel_;
  const Forest& forest_;
  int64_t rows_;
  bool has_long_trees_;
  loop::Buffer first_words_;   ///< Of each group, and then the end.
  loop::Buffer first_splits_;  ///< Of each word, and then the end.
  loop::Buffer starts_tree_;   ///< For each word, all ones or zero.
  loop::Buffer splits_;
  loop::Buffer values_;  ///< [words, width, 32]
};

}  // namespace ferrule::cpu
