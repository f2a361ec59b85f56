#pragma once

#include "schedule/cpu/trees/forest.h"

namespace ferrule::cpu {

/// Follows each row down each tree with no branch on the data. It suits trees of any size, and any number of rows.
///
/// A walk is a chain of loads that each wait for the last, so several walks take their steps in turn. A leaf leads to
/// itself. After every few steps, the walks that have reached one are dropped from a list, so that one long path
/// does not hold up the others.
class TreeWalk {
 public:
  /// Of a block.
  static constexpr int64_t max_rows = 1024;

  TreeWalk(KernelWriter& kernel, const Forest& forest);

  /// Of uint32.
  static int64_t scratch_size();
  /// Writes the results of the rows.
  void write(const RowBlock& rows, const loop::Buffer& scratch) const;

 private:
  struct Tile;

  void write_tiles(const RowBlock& rows, const loop::Buffer& scratch) const;
  void start(const Tile& tile) const;
  void take_steps(const Tile& tile, const loop::Expr& remaining) const;
  void combine_leaves(const Tile& tile) const;
  loop::Expr threshold_at(const loop::Expr& record) const { return records_[record * 2]; }
  loop::Expr link_at(const loop::Expr& record) const { return records_[record * 2 + 1]; }

  KernelWriter& kernel_;
  const Forest& forest_;
  int64_t depth_;
  int64_t steps_;  ///< Of each pass over the list.
  int column_bits_;
  loop::Buffer records_;
  loop::Buffer roots_;
  loop::Buffer leaves_;
};

/// Roughly what walking all the trees takes for one row.
int64_t walk_cycles(const Forest& forest);

}  // namespace ferrule::cpu
