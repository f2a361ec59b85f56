#pragma once

#include "codegen/llvm/ir.h"

namespace ferrule::codegen {

/// Gives each constant multiple of a loop's counter a counter of its own, unless an addressing mode can form it.
/// `counter` is a phi with two incoming values: from before the loop, and from the builder's block.
void reduce_strides(const Ir& ir, Value counter, int64_t step);

}  // namespace ferrule::codegen
