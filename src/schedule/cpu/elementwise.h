#pragma once

#include "schedule/kernel/kernel_writer.h"

namespace ferrule::cpu {

/// Copies `source` into `destination`, starting at `corner` or else at the origin, in vectors and on all threads.
void fill(KernelWriter& kernel, const Stored& destination, const Operand& source, const Index& corner = {});

/// Surrounds `source` with the scalar `padding`. `before` and `after` are as in ops::Pad.
void fill_padded(KernelWriter& kernel, const Stored& destination, const Operand& source, const Shape& before,
                 const Shape& after, const Operand& padding);

/// `source` computed into a temporary.
Stored materialise(KernelWriter& kernel, const Operand& source);

}  // namespace ferrule::cpu
