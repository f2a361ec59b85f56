#pragma once

#include "graph/formula.h"
#include "schedule/cpu/vectorise.h"

/// Pieces of reductions that several generators share.
namespace ferrule::cpu {

/// How many sums must be in flight to hide the latency of one step.
inline constexpr int independent_sums = 4;

/// A variable of `lanes` lanes that holds the value which `combine` leaves unchanged.
loop::Expr new_accumulator(loop::Builder& code, loop::Operation combine, DType dtype, int lanes);
/// Adding a product is one multiply-add.
void accumulate(loop::Builder& code, loop::Operation combine, const loop::Expr& accumulator, const loop::Expr& term);

/// Adds the vectors that `term` gives over [begin, end) to the vector `total`. The order depends on the bounds alone.
/// `cycles` is the cost of a term: cheap ones get several accumulators, so as not to wait on each other.
void accumulate_along(loop::Builder& code, loop::Operation combine, const loop::Expr& total, const loop::Expr& begin,
                      const loop::Expr& end, int64_t cycles, FunctionRef<loop::Expr(const Lanes&)> term);
loop::Expr across_lanes(loop::Operation combine, const loop::Expr& vector);

}  // namespace ferrule::cpu
