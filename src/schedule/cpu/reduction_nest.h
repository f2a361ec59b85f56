#pragma once

#include <span>

#include "schedule/cpu/epilogue.h"

namespace ferrule::cpu {

/// The loops of a group's reduction, without those of length 1. Last axes that all loads walk evenly are one loop.
struct ReductionNest {
  explicit ReductionNest(KernelWriter& kernel);

  loop::Builder& code;
  const Epilogue epilogue;
  Formula formula;

  // The axes of the result.
  Index variables;
  Shape extents;

  std::vector<ReductionAxis> reduced;
  int64_t cycles;  ///< For one result, or one vector of them.

  /// Whether the range of a reduced axis changes with `variable`, as a padded window's does with its position.
  bool moves_a_window(const loop::Expr& variable) const;
  /// Values for the variables of the result's leading axes.
  loop::Substitution bind(std::span<const loop::Expr> positions) const;
  /// Loops over `axes` at the result that `values` pick out, and gives `body` the values of their variables.
  void loop_over(std::span<const ReductionAxis> axes, const loop::Substitution& values,
                 FunctionRef<void(const loop::Substitution&)> body) const;

 private:
  void merge_result_axes();
  void merge_reduced_axes();

  loop::Substitution skipped_;
};

/// The most points that these axes have together.
Dim size_of(std::span<const ReductionAxis> axes);

}  // namespace ferrule::cpu
