#pragma once

#include <span>
#include <vector>

#include "loop/builder.h"
#include "loop/gpu.h"

namespace ferrule::cuda {

/// How a kernel multiplies.
enum class Arithmetic : uint8_t {
  Scalar,  ///< Each thread by itself.
  Tf32,    ///< On tensor cores, with factors rounded to 11 significant bits.
  /// On tensor cores, where a float32 is the sum of a high and a low TF32. Of the four products that of the two low
  /// parts is left out, so a term is off by less than 2e-6 of itself.
  SplitTf32,
};

/// A thread's factors, by step of the depth and then by row or column.
using Factors = std::vector<std::vector<loop::Expr>>;

/// A thread's place in a loop::WarpProduct.
struct WarpPlace {
  WarpPlace(loop::Builder& code, const loop::Expr& thread);

  /// The two groups whose columns this thread has the sums of.
  loop::Expr summed_group(int64_t which) const { return member * 2 + which; }

  const loop::Expr group;
  const loop::Expr member;
};

/// Adds the warp's product to `sums`, which are in the order of a loop::WarpProduct's.
void multiply_in_warp(loop::Builder& code, Arithmetic arithmetic, const Factors& left, const Factors& right,
                      std::span<const loop::Expr> sums);

}  // namespace ferrule::cuda
