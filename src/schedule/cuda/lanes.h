#pragma once

#include <span>

#include "graph/formula.h"
#include "loop/builder.h"

namespace ferrule::cuda {

/// Neighbouring positions along one axis that a thread takes together. Its arithmetic stays scalar, but it moves their
/// elements in one access wherever they lie side by side in memory.
class Lanes {
 public:
  /// Four float32 fill a GPU's widest access.
  static constexpr int most = 4;

  explicit Lanes(int count = 1);
  /// As many as are known to divide `extent`, so that no vector straddles its end.
  static Lanes dividing(const Dim& extent);

  int count() const { return count_; }
  /// The number of vectors in an axis, and the shape that counts them along its last.
  Dim vectors_in(const Dim& extent) const;
  Shape vectors_in(Shape shape) const;
  /// The position of any lane of a vector. The functions below take expressions of such positions.
  loop::Expr position(const loop::Expr& vector) const;
  Index position(Index vector) const;

  /// What `scalar` is in each lane. The wide loads for that are written now.
  std::vector<loop::Expr> values(loop::Builder& code, const loop::Expr& scalar) const;
  /// A `mask` serves all lanes.
  void store(loop::Builder& code, const loop::Buffer& buffer, const loop::Expr& index,
             std::span<const loop::Expr> values, const loop::Expr& mask = {}) const;

 private:
  /// `index` for all lanes as a ramp, if one access can serve them. Otherwise no expression.
  loop::Expr as_ramp(DType dtype, const loop::Expr& index) const;

  int count_;
  loop::Expr lane_;
};

/// Whether `scalar` has a choice between loads that no mask can stand for, and so branches in every lane.
bool has_branch(const loop::Expr& scalar);

}  // namespace ferrule::cuda
