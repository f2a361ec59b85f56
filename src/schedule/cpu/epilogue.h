#pragma once

#include "schedule/cpu/activation.h"
#include "schedule/cpu/vectorise.h"
#include "schedule/kernel/kernel_writer.h"

namespace ferrule::cpu {

/// The way from a finished reduction to memory: its starting value, the elementwise nodes after it, and the store.
class Epilogue {
 public:
  Epilogue(KernelWriter& kernel, const Stage& stage);
  explicit Epilogue(KernelWriter& kernel) : Epilogue(kernel, kernel.stage) {}

  /// One variable for each axis of the result, in terms of which `formula` and the rest are written.
  const Index& at() const { return at_; }
  const Formula& formula() const { return formula_; }
  int64_t cycles() const;
  int vectors_to_interleave() const { return cpu::vectors_to_interleave(kernel_.lanes(), value_); }

  /// If the rest of the epilogue is an activation that is best done apart, it is left to the caller from now on. The
  /// stage's result is then dense.
  [[nodiscard]] std::optional<Activation> take_activation();

  /// As `can_merge_axes`, for two of the variables.
  bool can_merge(const loop::Expr& outer, const loop::Expr& inner, const Dim& inner_extent) const;
  /// Whether a position along the last of these axes may run on into the others.
  bool can_merge(const Axes& axes) const;
  /// Gives values to the variables of some axes.
  loop::Substitution bind(const Axes& axes, const Index& positions) const;
  /// The same from their row-major position, with no division where they can be merged.
  loop::Substitution bind(const Axes& axes, const loop::Expr& position) const;
  /// The stage's result, where `total` is the reduction of the formula's terms alone.
  loop::Expr value(Binding binding, const loop::Expr& total) const;
  /// Stores that in the kernel's result, which only the last stage may do.
  void store(const Binding& binding, const loop::Expr& total) const;
  /// The same, given a position on every axis but the last.
  void store_at(const Index& row, const Lanes& columns, const loop::Expr& total) const;

 private:
  KernelWriter& kernel_;
  bool is_part_;
  Shape shape_;
  Index at_;
  Formula formula_;
  loop::Expr total_;
  loop::Expr value_;
  loop::Expr destination_;
  mutable std::map<Axes, bool> can_merge_;
};

}  // namespace ferrule::cpu
