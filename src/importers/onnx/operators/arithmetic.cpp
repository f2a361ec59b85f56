// Operators on two or more tensors that broadcast against each other.
#include "importers/onnx/operators/building_blocks.h"
#include "importers/onnx/operators/phase.h"
#include "importers/onnx/operators/strings.h"

namespace ferrule::onnx {
namespace {

using loop::Operation;
using ops::select;

/// Before opset 7, `axis` says where the second operand's axes start among the first's.
Value second_operand(const NodeContext& node) {
  const Value b = node.input(1);
  if (node.opset() >= 7 || !node.flag("broadcast") || !node.has("axis")) return b;
  const int64_t rank = node.input(0).rank();
  Shape shape = b.shape();
  shape.resize(std::max(b.rank(), rank - normalise_axis(node.integer("axis"), rank)), 1);
  return ops::reshape(b, std::move(shape));
}

Converter binary(Operation function) {
  return
      [function](const NodeContext& node) { return ops::elementwise(function, {node.input(0), second_operand(node)}); };
}

Value combine_all(Operation function, const Values& operands) {
  Value total = operands.front();
  for (const Value operand : std::span(operands).subspan(1)) total = ops::elementwise(function, {total, operand});
  return total;
}

Converter variadic(Operation function) {
  return [function](const NodeContext& node) { return combine_all(function, node.inputs()); };
}

Value convert_div(const NodeContext& node) { return node.input(0) / second_operand(node); }
Value convert_greater(const NodeContext& node) { return node.input(0) > second_operand(node); }
Value convert_greater_or_equal(const NodeContext& node) { return node.input(0) >= node.input(1); }

Value convert_where(const NodeContext& node) {
  const Value phase = phase_of_spectrum(node.input(0), node.input(1), node.input(2));
  return phase ? phase : select(node.input(0), node.input(1), node.input(2));
}

Value convert_mean(const NodeContext& node) {
  Values operands = node.inputs();
  for (Value& operand : operands) operand = ops::widened(operand);
  const Value mean = combine_all(Operation::Add, operands) / static_cast<double>(operands.size());
  return ops::cast(mean, node.input(0).dtype());
}

/// The type in which a power of mixed types is worked out.
DType power_type(DType base, DType exponent) {
  if (base == exponent) return base;
  if (is_integer(base)) return is_integer(exponent) ? DType::I64 : DType::F64;
  return exponent == DType::F64 ? DType::F64 : accumulator_for(base);
}

Value convert_pow(const NodeContext& node) {
  const Value base = node.input(0);
  const Value exponent = second_operand(node);
  const DType common = power_type(base.dtype(), exponent.dtype());
  return ops::cast(ops::pow(ops::cast(base, common), ops::cast(exponent, common)), base.dtype());
}

Value convert_mod(const NodeContext& node) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  if (!node.flag("fmod") && !is_float(a.dtype())) return floor_mod(a, b);
  const Value remainder = ops::elementwise(Operation::TruncMod, {a, b});
  if (node.flag("fmod")) return remainder;
  // The result takes the sign of the divisor, even when it is zero.
  const Value signed_zero = select(b < 0, -0.0, ops::scalar_like(b, 0));
  return select(ops::equal(remainder, 0), signed_zero,
                select(ops::equal(remainder < 0, b < 0), remainder, remainder + b));
}

Value convert_bit_shift(const NodeContext& node) {
  if (!node.has("direction")) throw model_error("it needs the attribute \"direction\"");
  const bool is_left = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return ops::elementwise(is_left ? Operation::ShiftLeft : Operation::ShiftRight, {node.input(0), node.input(1)});
}

Outputs convert_equal(const NodeContext& node) {
  if (node.input(0).dtype() == DType::String) return equal_strings(node.input(0), node.input(1));
  return binary(Operation::Equal)(node);
}

}  // namespace

void add_arithmetic_converters(ConverterTable& table) {
  table.add("Add", 1, binary(Operation::Add));
  table.add("And", 1, binary(Operation::And));
  table.add("BitShift", 11, convert_bit_shift);
  table.add("BitwiseAnd", 18, binary(Operation::And));
  table.add("BitwiseOr", 18, binary(Operation::Or));
  table.add("BitwiseXor", 18, binary(Operation::Xor));
  table.add("Div", 1, convert_div);
  table.add("Equal", 1, convert_equal);
  table.add("Greater", 1, convert_greater);
  table.add("GreaterOrEqual", 12, convert_greater_or_equal);
  table.add("Less", 1, binary(Operation::Less));
  table.add("LessOrEqual", 12, binary(Operation::LessEqual));
  table.add("Max", 1, variadic(Operation::Max));
  table.add("Mean", 1, convert_mean);
  table.add("Min", 1, variadic(Operation::Min));
  table.add("Mod", 10, convert_mod);
  table.add("Mul", 1, binary(Operation::Mul));
  table.add("Or", 1, binary(Operation::Or));
  table.add("Pow", 1, convert_pow);
  table.add("Sub", 1, binary(Operation::Sub));
  table.add("Sum", 1, variadic(Operation::Add));
  table.add("Where", 9, convert_where);
  table.add("Xor", 1, binary(Operation::Xor));
}

}  // namespace ferrule::onnx
