// Elementwise operators of several operands.
#include <numbers>

#include "importers/common/formulas.h"
#include "importers/paddle/converter_table.h"
#include "ops/nn/common.h"

namespace ferrule::paddle {
namespace {

using Function = loop::Operation;
using ops::cast;

/// `axis` says where the axes of the operand of lower rank start among the other's. -1 is NumPy's rule.
Values aligned_operands(const NodeContext& node) {
  Values operands = {node.input("X"), node.input("Y")};
  const int64_t axis = node.integer("axis", -1);
  const int64_t rank = std::max(operands[0].rank(), operands[1].rank());
  for (Value& operand : operands) {
    if (axis == -1 || operand.rank() == rank) continue;
    Shape shape = operand.shape();
    const int64_t length = rank - normalise_axis(axis, rank);
    while (std::ssize(shape) > length && shape.back().is(1)) shape.pop_back();
    if (std::ssize(shape) > length) throw model_error("{} does not fit from axis {}", to_string(shape), axis);
    shape.resize(length, 1);
    operand = ops::reshape(operand, std::move(shape));
  }
  return operands;
}

Convert binary(Function function) {
  return [=](const NodeContext& node) { return ops::elementwise(function, aligned_operands(node)); };
}

Convert formula(Value (*of)(Value, Value)) {
  return [=](const NodeContext& node) {
    const Values operands = aligned_operands(node);
    return of(operands[0], operands[1]);
  };
}

Convert logical(Function function) {
  return [=](const NodeContext& node) {
    return ops::elementwise(function, {cast(node.input("X"), DType::Bool), cast(node.input("Y"), DType::Bool)});
  };
}

/// Whether a division that left this remainder rounded up, on its way toward zero.
Value was_rounded_up(Value rest, Value divisor) {
  return ops::not_equal(rest, 0) & ops::not_equal(rest < 0, divisor < 0);
}

/// As in Python, it goes by the exact remainder: 1 // 0.1 is 9, though 1 / 0.1 rounds to 10.
Value floor_divide(Value a, Value b) {
  if (!is_float(a.dtype())) return ops::elementwise(Function::FloorDiv, {a, b});
  const Value dividend = ops::widened(a);
  const Value divisor = ops::widened(b);
  const Value rest = ops::elementwise(Function::TruncMod, {dividend, divisor});
  const Value nearly_whole = (dividend - rest) / divisor - cast(was_rounded_up(rest, divisor), rest.dtype());
  const Value below = ops::floor(nearly_whole);
  const Value whole = ops::select(nearly_whole - below > 0.5, below + 1, below);
  // The plain quotient has the right infinity for a divisor of 0, and the right sign for a result of 0.
  return cast(ops::select(ops::equal(divisor, 0) | ops::equal(whole, 0), ops::floor(dividend / divisor), whole),
              a.dtype());
}

/// It takes the sign of the divisor.
Value modulo(Value a, Value b) {
  if (!is_float(a.dtype())) return ops::elementwise(Function::FloorMod, {a, b});
  const Value rest = ops::elementwise(Function::TruncMod, {a, b});
  return ops::select(was_rounded_up(rest, b), rest + b, rest);
}

Value convert_add_n(const NodeContext& node) {
  Value total;
  for (const Value term : node.inputs()) total = total ? total + term : term;
  return total;
}

Value convert_where(const NodeContext& node) {
  return ops::select(node.input("Condition"), node.input("X"), node.input("Y"));
}

/// A NaN loses to a number.
Convert extreme_number(Function extreme) {
  return [=](const NodeContext& node) {
    const Values both = aligned_operands(node);
    return ops::select(idioms::is_nan(both[0]), both[1],
                       ops::select(idioms::is_nan(both[1]), both[0], ops::elementwise(extreme, both)));
  };
}

/// The angle is found in the first octant, and then reflected to where the point lies.
Value convert_atan2(const NodeContext& node) {
  const DType dtype = is_float(node.input("X1").dtype()) ? node.input("X1").dtype() : DType::F64;
  const Value y = ops::widened(cast(node.input("X1"), dtype));
  const Value x = ops::widened(cast(node.input("X2"), dtype));
  const auto has_sign = [](Value number) { return (number < 0) | (1 / number < 0); };
  const Value low = ops::min(ops::abs(x), ops::abs(y));
  const Value high = ops::max(ops::abs(x), ops::abs(y));
  const Value slope = ops::select(ops::equal(low, high), cast(high > 0, x.dtype()), low / high);
  Value angle = ops::elementwise(Function::Atan, {slope});
  angle = ops::select(ops::abs(y) > ops::abs(x), std::numbers::pi / 2 - angle, angle);
  angle = ops::select(has_sign(x), std::numbers::pi - angle, angle);
  return cast(ops::select(has_sign(y), -angle, angle), dtype);
}

Value convert_lerp(const NodeContext& node) {
  return node.input() + node.input("Weight") * (node.input("Y") - node.input());
}

Value convert_masked_fill(const NodeContext& node) {
  return ops::select(node.input("Mask"), cast(node.input("Value"), node.input().dtype()), node.input());
}

}  // namespace

void add_arithmetic_converters(ConverterTable& table) {
  using enum loop::Operation;
  const auto add = [&](Spelling name, const Convert& convert) { table.add(name, "X Y", convert); };
  add({"add", "elementwise_add"}, binary(Add));
  add({"subtract", "elementwise_sub"}, binary(Sub));
  add({"multiply", "elementwise_mul"}, binary(Mul));
  add({"divide", "elementwise_div"}, formula([](Value a, Value b) { return a / b; }));
  add({"floor_divide", "elementwise_floordiv"}, formula(floor_divide));
  add({"remainder", "elementwise_mod"}, formula(modulo));
  add({"maximum", "elementwise_max"}, binary(Max));
  add({"minimum", "elementwise_min"}, binary(Min));
  add("elementwise_pow", binary(Pow));
  add("equal", binary(Equal));
  add("not_equal", binary(NotEqual));
  add("less_than", binary(Less));
  add("less_equal", binary(LessEqual));
  add("greater_than", formula([](Value a, Value b) { return a > b; }));
  add("greater_equal", formula([](Value a, Value b) { return a >= b; }));
  add("bitwise_and", binary(And));
  add("bitwise_or", binary(Or));
  add("logical_and", logical(And));
  add("logical_or", logical(Or));
  add("logical_xor", logical(Xor));
  add("bitwise_xor", binary(Xor));
  add({"fmax", "elementwise_fmax"}, extreme_number(Max));
  add({"fmin", "elementwise_fmin"}, extreme_number(Min));
  table.add("atan2", "X1 X2", convert_atan2);
  table.add("lerp", "X Y Weight", convert_lerp);
  table.add({"masked_fill", ""}, "X Mask Value", convert_masked_fill);
  table.add({"add_n", "sum"}, convert_add_n);
  table.add("where", "Condition X Y", convert_where);
}

}  // namespace ferrule::paddle
