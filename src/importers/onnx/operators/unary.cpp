// Functions of one element, the simple activations among them.
#include <cmath>
#include <limits>

#include "importers/onnx/operators/building_blocks.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"

namespace ferrule::onnx {
namespace {

using idioms::elu;
using loop::Operation;
using ops::expm1;
using ops::log1p;
using ops::select;

Converter unary(Operation function) {
  return [function](const NodeContext& node) { return ops::elementwise(function, {node.input(0)}); };
}

/// Integers go through doubles.
Value convert_erf(const NodeContext& node) {
  const Value x = node.input(0);
  return is_float(x.dtype()) ? ops::erf(x) : ops::cast(ops::erf(ops::cast(x, DType::F64)), x.dtype());
}

Value convert_reciprocal(const NodeContext& node) { return 1 / node.input(0); }

Value convert_sign(const NodeContext& node) { return idioms::sign(node.input(0)); }

Value convert_is_nan(const NodeContext& node) { return is_nan(node.input(0)); }

Value convert_is_inf(const NodeContext& node) {
  const Value x = ops::widened(node.input(0));
  const bool positive = node.flag("detect_positive", true);
  const bool negative = node.flag("detect_negative", true);
  if (positive && negative) return is_infinite(x);
  if (positive || negative) return ops::equal(x, positive ? INFINITY : -INFINITY);
  return ops::broadcast(zero_of(node.graph(), DType::Bool), x.shape());
}

Value convert_log1p(const NodeContext& node) {
  return rounded_once(node.input(0), [](Value x) { return log1p(x); });
}
Value convert_expm1(const NodeContext& node) {
  return rounded_once(node.input(0), [](Value x) { return expm1(x); });
}

Value convert_relu(const NodeContext& node) { return ops::max(node.input(0), 0); }

Value convert_clip_1(const NodeContext& node) {
  constexpr double largest = std::numeric_limits<float>::max();
  return ops::clamp(node.input(0), node.real("min", -largest), node.real("max", largest));
}

Value convert_clip(const NodeContext& node) {
  Value x = node.input(0);
  if (const Value low = node.optional_input(1)) x = ops::max(x, as_scalar(low));
  if (const Value high = node.optional_input(2)) x = ops::min(x, as_scalar(high));
  return x;
}

Value convert_leaky_relu(const NodeContext& node) {
  return rounded_once(node.input(0), [&](Value x) { return select(x < 0, x * node.real("alpha", 0.01), x); });
}

Value convert_prelu(const NodeContext& node) {
  const Value x = node.input(0);
  Value slope = node.input(1);
  const bool is_per_channel = node.opset() < 7 && slope.rank() == 1 && x.rank() > 1;
  if (is_per_channel) slope = ops::along_axis(slope, 1, x.rank());
  return select(x < 0, x * slope, x);
}

Value convert_elu(const NodeContext& node) {
  return rounded_once(node.input(0), [&](Value x) { return elu(x, node.real("alpha", 1), x); });
}

Value convert_selu(const NodeContext& node) {
  const double alpha = node.real("alpha", 1.67326319217681884765625);
  const double gamma = node.real("gamma", 1.05070102214813232421875);
  return rounded_once(node.input(0), [&](Value x) { return gamma * elu(x, alpha, x); });
}

Value convert_celu(const NodeContext& node) {
  const double alpha = node.real("alpha", 1);
  return rounded_once(node.input(0), [&](Value x) { return elu(x, alpha, x / alpha); });
}

Value convert_softplus(const NodeContext& node) {
  return rounded_once(node.input(0), [](Value x) { return idioms::softplus(x); });
}

Value convert_softsign(const NodeContext& node) {
  return rounded_once(node.input(0), [](Value x) { return idioms::softsign(x); });
}

Value convert_shrink(const NodeContext& node) {
  const DType dtype = node.input(0).dtype();
  const Value x = ops::cast(node.input(0), is_float(dtype) ? accumulator_for(dtype) : DType::F64);
  return ops::cast(idioms::shrink(x, node.real("lambd", 0.5), node.real("bias", 0)), dtype);
}

Value convert_thresholded_relu(const NodeContext& node) {
  return rounded_once(node.input(0), [&](Value x) { return select(x > node.real("alpha", 1), x, 0); });
}

}  // namespace

void add_unary_converters(ConverterTable& table) {
  table.add("Abs", 1, unary(Operation::Abs));
  table.add("Acos", 7, unary(Operation::Acos));
  table.add("Acosh", 9, unary(Operation::Acosh));
  table.add("Asin", 7, unary(Operation::Asin));
  table.add("Asinh", 9, unary(Operation::Asinh));
  table.add("Atan", 7, unary(Operation::Atan));
  table.add("Atanh", 9, unary(Operation::Atanh));
  table.add("BitwiseNot", 18, unary(Operation::Not));
  table.add("Ceil", 1, unary(Operation::Ceil));
  table.add("Celu", 12, convert_celu);
  table.add("Clip", 1, convert_clip_1);
  table.add("Clip", 11, convert_clip);
  table.add("Cos", 7, unary(Operation::Cos));
  table.add("Cosh", 9, unary(Operation::Cosh));
  table.add("Elu", 1, convert_elu);
  table.add("Erf", 9, convert_erf);
  table.add("Exp", 1, unary(Operation::Exp));
  table.add("Expm1", 29, convert_expm1);
  table.add("Floor", 1, unary(Operation::Floor));
  table.add("IsInf", 10, convert_is_inf);
  table.add("IsNaN", 9, convert_is_nan);
  table.add("LeakyRelu", 1, convert_leaky_relu);
  table.add("Log", 1, unary(Operation::Log));
  table.add("Log1p", 29, convert_log1p);
  table.add("Neg", 1, unary(Operation::Neg));
  table.add("Not", 1, unary(Operation::Not));
  table.add("PRelu", 1, convert_prelu);
  table.add("Reciprocal", 1, convert_reciprocal);
  table.add("Relu", 1, convert_relu);
  table.add("Round", 11, unary(Operation::Round));
  table.add("Selu", 6, convert_selu);
  table.add("Shrink", 9, convert_shrink);
  table.add("Sigmoid", 1, unary(Operation::Sigmoid));
  table.add("Sign", 9, convert_sign);
  table.add("Sin", 7, unary(Operation::Sin));
  table.add("Sinh", 9, unary(Operation::Sinh));
  table.add("Softplus", 1, convert_softplus);
  table.add("Softsign", 1, convert_softsign);
  table.add("Sqrt", 1, unary(Operation::Sqrt));
  table.add("Tan", 7, unary(Operation::Tan));
  table.add("Tanh", 1, unary(Operation::Tanh));
  // Until opset 10 it was experimental, with the same meaning.
  table.add("ThresholdedRelu", 1, convert_thresholded_relu);
}

}  // namespace ferrule::onnx
