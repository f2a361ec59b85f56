#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/scalar.h"

namespace ferrule::loop {

/// What an expression node does. Integers wrap. Floats follow IEEE 754; those narrower than float32 are computed in
/// float32 and rounded after each operation. No operation traps.
// clang-format off
enum class Operation : uint8_t {
  Constant, Variable,
  Cast,     ///< See Scalar::cast.
  Bitcast,  ///< Between types of one width.

  // Lane by lane, on operands of one type.
  Neg, Abs,
  Not,  ///< Not, And, Or and Xor are logical on bools and bitwise on integers.
  Floor, Ceil, Trunc,
  Round,  ///< Ties to even.
  Sqrt, Exp, Log, Erf, Tanh, Sigmoid, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh,
  Add, Sub, Mul,
  Div,                 ///< Floats only.
  FloorDiv, FloorMod,  ///< Integers only, as in Python. Any integer division or remainder by zero gives 0.
  TruncDiv,            ///< Integers only, as in C.
  TruncMod,            ///< As C's % and fmod.
  Pow,                 ///< A negative power of an integer is truncated toward zero.
  Min, Max,            ///< NaN if either operand is. Of 0 and -0, compiled code may give either.
  And, Or, Xor,
  ShiftLeft, ShiftRight,  ///< A count outside the type's width shifts everything out. Signed values keep their sign.
  Equal, NotEqual, Less, LessEqual,
  MultiplyAdd,  ///< a * b + c, rounded once where the target can.
  Select,       ///< (condition, a, b). Both sides are evaluated. The condition is a scalar or has their lanes.

  IfThenElse,  ///< (scalar condition, a, b). Only the side chosen is evaluated.
  /// (pointer, index[, mask]). The index counts elements of the node's type, and has its lanes. A lane whose mask is
  /// false touches no memory and gives zero. Addresses need only the element's alignment.
  Load,
  Offset,   ///< (pointer, bytes)
  Ramp,     ///< (base, stride): lane i is base + i * stride.
  Splat,    ///< A scalar in every lane.
  Shuffle,  ///< Picks lanes from one vector, or two of one type laid end to end. One lane makes a scalar.
  Permute,  ///< (table, int32 index): each lane is the lane of `table` that its index names, modulo their number.
  Repack, DotProduct,  ///< See loop/packed.h.
  SumLanes, MinLanes, MaxLanes,  ///< Combine a vector's upper half with its lower half until one lane is left.
};
// clang-format on

/// "add", "floor_div"
std::string_view name_of(Operation operation);
std::optional<Operation> operation_named(std::string_view name);

constexpr bool is_lanewise(Operation operation) {
  return operation >= Operation::Neg && operation <= Operation::Select;
}
constexpr bool is_transcendental(Operation operation) {
  return (operation >= Operation::Exp && operation <= Operation::Atanh) || operation == Operation::Pow;
}
constexpr bool is_comparison(Operation operation) {
  return operation >= Operation::Equal && operation <= Operation::LessEqual;
}
/// The number of operands of a lanewise operation.
constexpr int arity_of(Operation operation) {
  return operation <= Operation::Atanh ? 1 : operation <= Operation::LessEqual ? 2 : 3;
}

/// The meaning of a lanewise operation. Constant folding and the interpreter both use it.
Scalar evaluate(Operation operation, std::span<const Scalar> operands);

}  // namespace ferrule::loop
