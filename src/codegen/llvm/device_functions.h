#pragma once

#include "codegen/llvm/ir.h"
#include "loop/stmt.h"

namespace ferrule::codegen {

/// Adds a function that `loop::outline_launches` has made to the module, as a kernel that runtime/abi.h can launch.
void emit_device_function(const Ir& ir, const loop::Function& function);

}  // namespace ferrule::codegen
