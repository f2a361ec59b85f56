#pragma once

#include "schedule/kernel_writer.h"

namespace ferrule::cpu {

/// Copies `source` into `destination`, starting at `corner` or else at the origin, in vectors and on all threads.
void fill(KernelWriter& kernel, const Stored& destination, const Operand& source, const Index& corner = {});

/// `source` computed into a temporary.
Stored materialise(KernelWriter& kernel, const Operand& source);

}  // namespace ferrule::cpu
