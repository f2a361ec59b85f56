#pragma once

#include "schedule/cpu/loop_nest.h"

namespace ferrule::cpu {

/// If the nest is a transpose with little else to it, writes it in square tiles that are turned over in registers.
/// `fallback` writes it some other way, for sizes that turn out too small.
bool write_as_transpose(KernelWriter& kernel, LoopNest nest, FunctionRef<void()> fallback);

}  // namespace ferrule::cpu
