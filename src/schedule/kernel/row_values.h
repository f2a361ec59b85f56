#pragma once

#include "schedule/kernel/kernel_writer.h"

namespace ferrule {

/// Computes, in order, those values of a stage that are one number for a whole row, and has the kernel read them from
/// variables from then on. They are the reductions, whose code `reduce` writes, and what works on their results alone,
/// as the square root in a norm does.
void hold_row_values(KernelWriter& kernel, const Stage& stage, const Index& row,
                     FunctionRef<loop::Expr(const Node&)> reduce);

}  // namespace ferrule
