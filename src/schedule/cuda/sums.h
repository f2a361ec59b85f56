#pragma once

#include "schedule/kernel_writer.h"
#include "schedule/substitution.h"

/// What the generators of reductions have in common.
namespace ferrule::cuda {

/// Variables that are counted through together, in row-major order, as if they were one.
struct JointAxis {
  Index variables;
  Shape extents;

  void add(const loop::Expr& variable, const Dim& extent);
  Dim size() const;
  loop::Substitution at(const loop::Expr& position) const;
  /// Whether the next position has the next element of something that `scalar` loads.
  bool is_read_along(const loop::Expr& scalar) const;
};

/// All the reduced axes as one, unless their ranges depend on the result's position, as a padded window's do.
std::optional<JointAxis> join(std::span<const ReductionAxis> axes);

/// A local that starts from what `combine` leaves unchanged.
loop::Expr new_total(loop::Builder& code, loop::Operation combine, DType dtype);
void accumulate(loop::Builder& code, loop::Operation combine, const loop::Expr& total, const loop::Expr& term);

/// Given the reduction of the anchor's terms, writes the rest: its starting value, the nodes after it, and the store.
void finish_result(KernelWriter& kernel, const Index& at, const loop::Expr& total);

}  // namespace ferrule::cuda
