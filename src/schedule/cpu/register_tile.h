#pragma once

#include <span>
#include <vector>

#include "base/target.h"
#include "graph/type.h"
#include "loop/builder.h"

namespace ferrule::cpu {

/// A block of a float32 matrix product that fits in the vector registers.
struct TileShape {
  int rows = 1;
  int vectors = 1;
  int lanes = 1;

  int columns() const { return vectors * lanes; }
  double cycles_for(int64_t row_count, int64_t depth, int64_t column_count) const;
  /// The shape that covers a result of this size in the fewest cycles.
  static TileShape best_for(const Target& target, const Dim& rows, const Dim& depth, const Dim& columns);
};

/// Memory to bring into the second-level cache while a tile is computed, a little at each step.
struct Lookahead {
  loop::Buffer start;
  loop::Expr elements_per_step;
};

/// The inner loop of every matmul and convolution. At each step it loads one row of a panel, which holds the right
/// operand's values for the tile's columns, and adds it to each of the tile's rows times one value of the left operand.
class RegisterTile {
 public:
  /// Starts from zero. With several panels the tile is that many times as wide as `shape`.
  RegisterTile(loop::Builder& code, TileShape shape, std::vector<loop::Buffer> panels, Lookahead lookahead = {});

  /// Takes `steps` steps from step `first` of the panel. Step i reads element `i * stride` of each of `rows`.
  void accumulate(std::span<const loop::Buffer> rows, const loop::Expr& stride, const loop::Expr& first,
                  const loop::Expr& steps);
  int rows() const { return shape_.rows; }
  int vectors() const { return shape_.vectors * static_cast<int>(panels_.size()); }
  const loop::Expr& sum(int row, int vector) const { return sums_[row * vectors() + vector]; }

 private:
  loop::Builder& code_;
  TileShape shape_;
  std::vector<loop::Buffer> panels_;
  Lookahead lookahead_;
  std::vector<loop::Expr> sums_;
};

}  // namespace ferrule::cpu
