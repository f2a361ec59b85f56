#pragma once

#include "codegen/llvm/ir.h"

namespace ferrule::codegen {

/// The casts that `loop::expand` leaves alone, as Scalar::cast defines them.
Value emit_cast(const Ir& ir, Value x, loop::Type from, DType to);
Value emit_bitcast(const Ir& ir, Value x, loop::Type from, DType to);

/// Makes the spare bits of a type narrower than a byte an extension of its own.
Value wrap_to_width(const Ir& ir, Value x, loop::Type type);

}  // namespace ferrule::codegen
