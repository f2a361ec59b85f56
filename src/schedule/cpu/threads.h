#pragma once

#include "schedule/kernel/kernel_writer.h"

namespace ferrule::cpu {

/// The least work, in rough cycles, that is worth an iteration of a parallel loop.
inline constexpr int64_t task_cycles = 2048;

/// Runs `body` at every point of `extents`, each costing about `cycles`. As many leading axes as make tasks of a
/// useful size are spread over the threads, unless all the work together is too little to share.
void spread(KernelWriter& kernel, const Shape& extents, int64_t cycles, FunctionRef<void(const Index&)> body);

/// How many steps to count for a serial loop inside a task. A typical size of 1, as a batch has, is only a guess, and
/// must not keep a long run on one thread.
int64_t steps_to_expect(const Dim& extent);

/// Roughly what evaluating an expression once takes.
int64_t cycles_of(const loop::Expr& expr);

}  // namespace ferrule::cpu
