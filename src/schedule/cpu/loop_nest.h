#pragma once

#include "schedule/cpu/vectorise.h"
#include "schedule/kernel/kernel_writer.h"

namespace ferrule::cpu {

/// `place = value` for every element of a tensor. Each run of axes that all loads and the store walk evenly is one
/// loop.
struct LoopNest {
  loop::Expr value;
  loop::Expr place;  ///< A load from where the value goes.
  Index variables;
  Shape extents;

  /// See `fill`.
  LoopNest(const Stored& destination, const Operand& source, const Index& corner);

  /// Values for the variables of the leading loops, and for those that were merged away.
  loop::Substitution bind(std::span<const loop::Expr> positions) const;

 private:
  loop::Substitution merged_away_;
};

/// Visits the nest's elements in vectors along its last loop, on all threads.
void spread_vectors(KernelWriter& kernel, const LoopNest& nest, FunctionRef<void(const Binding&)> body);

/// The transpose of a square of vectors, whose number is a power of two.
std::vector<loop::Expr> turned_over(loop::Builder& code, std::vector<loop::Expr> rows);

/// If the nest is a transpose with little else to it, writes it in square tiles that are turned over in registers.
/// `fallback` writes it some other way, for sizes that turn out too small.
bool write_as_transpose(KernelWriter& kernel, LoopNest nest, FunctionRef<void()> fallback);

/// If the nest's last loops are too short for vectors, writes it with vectors along the loop before them.
bool write_interleaved(KernelWriter& kernel, const LoopNest& nest);

}  // namespace ferrule::cpu
