#pragma once

#include <span>

#include "loop/expr.h"

/// The typing rules that loop/arithmetic.h describes, shared by the C++ builders and the kernel script. What breaks
/// them is a model error.
namespace ferrule::loop {

/// The element type that two typed operands are brought to. At equal widths unsigned goes over signed.
DType promote(DType a, DType b);

/// The type that the operands of one operation are brought to. Literals yield to typed operands.
Type common_type(std::span<const Expr> operands);

/// Converts and broadcasts. A literal must fit.
Expr coerce(Type type, const Expr& x);

/// A literal as a constant of the type that it has when left to itself; anything else as it is.
Expr settle(const Expr& x);

/// An integer as int64, with the same lanes.
Expr as_index(const Expr& x);

/// Whether a lanewise operation is defined on an element type.
bool is_defined_on(Operation operation, DType dtype);

/// Brings the operands of a lanewise operation to the types that it takes, and returns the type of its result.
Type unify_operands(Operation operation, std::span<Expr> operands);

}  // namespace ferrule::loop
