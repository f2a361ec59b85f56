// Elementwise operators, activations, products and reductions.
#include <cmath>

#include "importers/common/idioms.h"
#include "importers/paddle/converter_table.h"
#include "ops/matmul.h"
#include "ops/nn/activation.h"
#include "ops/nn/common.h"
#include "ops/nn/norm.h"
#include "ops/nn/softmax.h"
#include "ops/reduction.h"

namespace ferrule::paddle {
namespace {

using Function = loop::Operation;
using ops::cast;

bool is(Value scalar, double number) { return scalar.constant() && scalar.constant().at(0).real() == number; }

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

Convert unary(Function function) {
  return [=](const NodeContext& node) { return ops::elementwise(function, {node.input()}); };
}

Convert formula(Value (*of)(Value)) {
  return [=](const NodeContext& node) { return of(node.input()); };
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

Value convert_scale(const NodeContext& node) {
  const Value x = node.input();
  const Value factor = node.scalar("ScaleTensor scale", x.dtype(), 1);
  const Value bias = node.scalar("bias", x.dtype(), 0);
  const auto scaled = [&](Value y) { return is(factor, 1) ? y : y * factor; };
  const auto shifted = [&](Value y) { return is(bias, 0) ? y : y + bias; };
  return node.flag("bias_after_scale", true) ? shifted(scaled(x)) : scaled(shifted(x));
}

Value convert_increment(const NodeContext& node) {
  return node.input() + node.scalar("value step", node.input().dtype(), 1);
}
Value convert_pow(const NodeContext& node) {
  return ops::pow(node.input(), node.scalar("FactorTensor factor y", node.input().dtype()));
}
Value convert_clip(const NodeContext& node) {
  const Value x = node.input();
  return ops::clamp(x, node.scalar("Min min", x.dtype()), node.scalar("Max max", x.dtype()));
}
Value convert_cast(const NodeContext& node) { return cast(node.input(), node.dtype("out_dtype dtype")); }
Value convert_where(const NodeContext& node) {
  return ops::select(node.input("Condition"), node.input("X"), node.input("Y"));
}

/// Paddle Inference never drops anything, whatever `is_test` says.
Value convert_dropout(const NodeContext& node) {
  const Value x = node.input();
  if (node.text("mode dropout_implementation") == "upscale_in_train") return x;
  return x * (1 - node.scalar("p dropout_prob", x.dtype(), 0.5));
}

Value convert_hard_sigmoid(const NodeContext& node) {
  return ops::hard_sigmoid(node.input(), node.real("slope", 0.2), node.real("offset", 0.5));
}
Value convert_swish(const NodeContext& node) { return ops::swish(node.input(), node.real("beta", 1)); }
Value convert_gelu(const NodeContext& node) { return ops::gelu(node.input(), node.flag("approximate")); }
Value convert_leaky_relu(const NodeContext& node) {
  const Value x = node.input();
  return ops::select(x < 0, x * node.real("negative_slope alpha", 0.02), x);
}

Value convert_prelu(const NodeContext& node) {
  const Value x = node.input();
  Value slope = node.input("Alpha");
  const std::string mode = node.choice("mode", "all channel element");
  if (mode == "all") slope = ops::reshape(slope, {});
  if (mode == "channel") {
    const int64_t axis = node.text("data_format").ends_with('C') ? -1 : 1;
    slope = ops::along_axis(ops::reshape(slope, {x.dim(axis)}), axis, x.rank());
  }
  return ops::select(x < 0, x * slope, x);
}

Value convert_softmax(const NodeContext& node) { return ops::softmax(node.input(), node.integer("axis", -1)); }
Value convert_log_softmax(const NodeContext& node) { return ops::log_softmax(node.input(), node.integer("axis", -1)); }

Value convert_matmul(const NodeContext& node) {
  const auto operand = [&](Words name, Words is_transposed) {
    const Value x = node.input(name);
    return node.flag(is_transposed) && x.rank() > 1 ? ops::move_axis(x, -1, -2) : x;
  };
  const Value y =
      ops::matmul(operand("X", "transpose_x trans_x transpose_X"), operand("Y", "transpose_y trans_y transpose_Y"));
  return node.real("alpha", 1) == 1 ? y : y * node.real("alpha");
}

/// The old fully connected layer, which sees each operand as a matrix.
Value convert_mul(const NodeContext& node) {
  const auto halves = [&](Value x, Words row_axes) {
    const auto middle = x.shape().begin() + normalise_axis(node.integer(row_axes, 1), x.rank());
    return std::pair(Shape(x.shape().begin(), middle), Shape(middle, x.shape().end()));
  };
  const auto [rows, x_depth] = halves(node.input("X"), "x_num_col_dims");
  const auto [y_depth, columns] = halves(node.input("Y"), "y_num_col_dims");
  const Value y = ops::matmul(ops::reshape(node.input("X"), ops::joined({rows, {product(x_depth)}})),
                              ops::reshape(node.input("Y"), {product(y_depth), product(columns)}));
  return ops::reshape(y, ops::joined({rows, columns}));
}

Convert reduction(Value (*reduce)(Value, Axes)) {
  return [=](const NodeContext& node) {
    const Value x = node.input();
    Axes axes = node.integers("AxisTensor AxisTensorList axis dim");
    if (axes.empty() || node.flag("reduce_all") || x.rank() == 0) axes = all_axes(x.rank());
    const Value y = reduce(cast(x, node.dtype("dtype out_dtype", x.dtype())), axes);
    return node.flag("keepdim keep_dim") ? y : ops::squeeze(y, axes);
  };
}

Value sum(Value x, Axes axes) {
  const bool widens = x.dtype() == DType::Bool || x.dtype() == DType::I32;
  return ops::reduce_sum(widens ? cast(x, DType::I64) : x, std::move(axes));
}

Value convert_sum(const NodeContext& node) {
  const Value total = reduction(sum)(node).values.front();
  return cast(total, node.dtype("dtype out_dtype", total.dtype()));
}

Value convert_p_norm(const NodeContext& node) {
  const Value x = node.input();
  const Axes axes = node.flag("asvector") ? all_axes(x.rank()) : Axes{node.integer("axis", -1)};
  const double order = node.real("porder", 2);
  if (!(order > 0) || std::isinf(order)) throw unsupported_error("the order {} is not supported", order);
  const Value y = ops::p_norm(x, order, [&](Value powers) { return ops::reduce_sum(powers, axes); });
  return node.flag("keepdim") ? y : ops::squeeze(y, axes);
}

Convert position_of(Function extreme) {
  return [=](const NodeContext& node) {
    const Value x = node.input();
    const bool is_flat = node.flag("flatten") || x.rank() == 0;
    const int64_t axis = is_flat ? 0 : node.integer("axis");
    const Value position = idioms::position_of(extreme, is_flat ? ops::reshape(x, {product(x.shape())}) : x, axis);
    const Value y = cast(position, node.dtype("dtype", DType::I64));
    if (!node.flag("keepdims")) return ops::squeeze(y, {axis});
    return is_flat ? ops::reshape(y, Shape(x.rank(), 1)) : y;
  };
}

Value convert_cumsum(const NodeContext& node) {
  const Value x = node.flag("flatten") ? ops::reshape(node.input(), {product(node.input().shape())}) : node.input();
  return idioms::cumulative(Function::Add, 0, x, node.integer("axis", -1), node.flag("exclusive"),
                            node.flag("reverse"));
}

void add_unary_converters(ConverterTable& table) {
  using enum loop::Operation;
  for (const Function function : {Abs, Ceil, Cos, Erf, Exp, Floor, Log, Sigmoid, Sin, Sqrt, Tanh}) {
    table.add({name_of(function), name_of(function)}, unary(function));
  }
  table.add("bitwise_not", unary(Not));
  table.add("cast", convert_cast);
  table.add("clip", "X Min Max", convert_clip);
  table.add("dropout", "X Seed p", convert_dropout);
  table.add("gelu", convert_gelu);
  table.add({"hardsigmoid", "hard_sigmoid"}, convert_hard_sigmoid);
  table.add({"hardswish", "hard_swish"}, formula(ops::hard_swish));
  table.add("increment", convert_increment);
  table.add("leaky_relu", convert_leaky_relu);
  table.add("log_softmax", convert_log_softmax);
  table.add("logical_not", formula([](Value x) { return ~cast(x, DType::Bool); }));
  table.add("mish", formula(ops::mish));
  table.add("pow", convert_pow);
  table.add("prelu", "X Alpha", convert_prelu);
  table.add("reciprocal", formula([](Value x) { return 1 / x; }));
  table.add("relu", formula([](Value x) { return ops::max(x, 0); }));
  table.add("relu6", formula([](Value x) { return ops::clamp(x, 0, 6); }));
  table.add("rsqrt", formula([](Value x) { return 1 / ops::sqrt(x); }));
  table.add("scale", "X ScaleTensor", convert_scale);
  table.add("silu swish", convert_swish);
  table.add("softmax", convert_softmax);
  table.add("square", formula([](Value x) { return x * x; }));
}

void add_binary_converters(ConverterTable& table) {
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
  add({"bmm matmul", "bmm matmul matmul_v2"}, convert_matmul);
  add({"", "mul"}, convert_mul);
}

void add_reduction_converters(ConverterTable& table) {
  const auto add = [&](Spelling name, const Convert& convert) { table.add(name, "X axis", convert); };
  add({"sum", "reduce_sum"}, convert_sum);
  add({"mean", "reduce_mean"}, reduction(ops::reduce_mean));
  add({"max any", "reduce_max reduce_any"}, reduction(ops::reduce_max));
  add({"min all", "reduce_min reduce_all"}, reduction(ops::reduce_min));
  add({"prod", "reduce_prod"},
      reduction([](Value x, Axes axes) { return ops::reduce(Function::Mul, x, std::move(axes)); }));
  add({"argmax", "arg_max"}, position_of(Function::Max));
  add({"argmin", "arg_min"}, position_of(Function::Min));
  add("cumsum", convert_cumsum);
  add("p_norm", convert_p_norm);
}

}  // namespace

void add_arithmetic_converters(ConverterTable& table) {
  add_unary_converters(table);
  add_binary_converters(table);
  add_reduction_converters(table);
  table.add({"add_n", "sum"}, convert_add_n);
  table.add("where", "Condition X Y", convert_where);
}

}  // namespace ferrule::paddle
