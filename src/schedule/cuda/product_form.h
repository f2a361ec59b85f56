#pragma once

#include "schedule/cuda/sums.h"
#include "schedule/cuda/tensor_cores.h"

namespace ferrule::cuda {

/// A group's reduction, seen as a batch of matrix products. It is read off the formula: where each term is the product
/// of two factors, an axis of the result is a row if only the left depends on it, a column if only the right does, and
/// part of the batch if both do. That covers contractions, convolutions, and weights that are unpacked as they are
/// read.
struct ProductForm {
  JointAxis batch;
  JointAxis rows;
  JointAxis columns;  ///< They have the innermost axis of the result that is not in the batch.
  JointAxis depth;
  // In terms of the variables of those four.
  loop::Expr left;
  loop::Expr right;
  Index at;                  ///< The position in the result.
  bool has_windows = false;  ///< Whether each row is a convolution's window, of more than one tap.
  /// The most float32 terms that may be added in a row. It keeps the bound of a product, or the tighter one of a
  /// `reduce`.
  int64_t longest_sum = 0;
  /// What it may use where that is quicker than scalar arithmetic.
  Arithmetic allowed = Arithmetic::Scalar;

  /// None unless there are rows, columns and a depth.
  static std::optional<ProductForm> of(KernelWriter& kernel);

  Index position(const loop::Expr& in_batch, const loop::Expr& row, const loop::Expr& column) const;
};

/// Whether a factor has its neighbouring lines side by side in memory, and not its neighbouring steps of the depth.
bool is_along_lines(const JointAxis& lines, const JointAxis& depth, const loop::Expr& factor);

}  // namespace ferrule::cuda
