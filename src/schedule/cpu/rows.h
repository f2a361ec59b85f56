#pragma once

#include "schedule/cpu/vectorise.h"
#include "schedule/kernel_writer.h"

namespace ferrule::cpu {

/// The float32 elements of working memory that `write_row` needs.
Dim room_for_row(const KernelWriter& kernel, Value value);

/// Computes one row of `value`, with the group's reductions along it, and hands it to `store` a vector at a time.
/// The row is walked once for each reduction, or pair of independent ones, and once more at the end. It stays in the
/// first-level cache meanwhile.
void write_row(KernelWriter& kernel, Value value, const Index& row, const loop::Buffer& room,
               FunctionRef<void(const Lanes&, const loop::Expr&)> store);

}  // namespace ferrule::cpu
