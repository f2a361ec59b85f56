#pragma once

#include "codegen/llvm/ir.h"

/// Masked accesses to a GPU's global memory, of 2 to 16 aligned bytes. LLVM has none. It would branch around each lane,
/// and move the work that feeds a store into the branch, where its loads wait one by one.
namespace ferrule::codegen {

/// Gives zeros unless `condition` holds.
Value predicated_load(const Ir& ir, loop::Type type, Value address, Value condition);
void predicated_store(const Ir& ir, loop::Type type, Value address, Value condition, Value value);

}  // namespace ferrule::codegen
