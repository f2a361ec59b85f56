#pragma once

#include "base/function_ref.h"
#include "loop/expr.h"

namespace ferrule::codegen {

/// The address of `pointer[index]` as a chain of offsets: one for each loop that it varies in, outermost first, and a
/// constant last. Once each offset is hoisted, the accesses of an unrolled tile are a few registers and many
/// displacements. `depth_of` gives the number of loops that an expression must stay inside.
loop::Expr address_by_depth(const loop::Expr& pointer, const loop::Expr& index, int element_bytes,
                            FunctionRef<int(const loop::Expr&)> depth_of);

}  // namespace ferrule::codegen
