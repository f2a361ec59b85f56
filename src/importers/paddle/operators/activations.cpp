// Functions of one element, and the activations that are made of them.
#include <cmath>
#include <numbers>

#include "importers/common/formulas.h"
#include "importers/paddle/converter_table.h"
#include "ops/nn/activation.h"
#include "ops/nn/common.h"
#include "ops/nn/softmax.h"
#include "ops/reduction.h"

namespace ferrule::paddle {
namespace {

using ops::cast;
using ops::select;

bool is(Value scalar, double number) { return scalar.constant() && scalar.constant().at(0).real() == number; }

Convert unary(loop::Operation function) {
  return [=](const NodeContext& node) { return ops::elementwise(function, {node.input()}); };
}

Convert formula(Value (*of)(Value)) {
  return [=](const NodeContext& node) { return of(node.input()); };
}

/// For a formula of several steps, which takes a narrow float as float32.
Convert float_formula(Value (*of)(const NodeContext&, Value)) {
  return
      [=](const NodeContext& node) { return idioms::rounded_once(node.input(), [&](Value x) { return of(node, x); }); };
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

/// At inference the slope is the middle of the range that training draws it from.
Value convert_rrelu(const NodeContext& node) {
  const Value x = node.input();
  if (!node.flag("is_test")) throw unsupported_error("it was exported for training, and draws its slopes at random");
  return ops::select(x < 0, x * ((node.real("lower") + node.real("upper")) / 2), x);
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

/// Paddle 2 rounds ties away from zero, and Paddle 3 to even.
Value convert_round(const NodeContext& node) {
  const Value x = node.input();
  if (node.format() == Format::Pdmodel) {
    if (!is_float(x.dtype())) return x;
    const Value whole = ops::elementwise(loop::Operation::Trunc, {x});
    return select(ops::abs(x - whole) >= 0.5, whole + idioms::sign(x), whole);
  }
  const double decimals = node.real("decimals", 0);
  if (decimals == 0) return is_float(x.dtype()) ? ops::round(x) : x;
  const Value real = is_float(x.dtype()) ? ops::widened(x) : cast(x, DType::F64);
  const double power = std::pow(10.0, std::abs(decimals));
  return cast(decimals > 0 ? ops::round(real * power) / power : ops::round(real / power) * power, x.dtype());
}

Value truncated(Value x) { return is_float(x.dtype()) ? ops::elementwise(loop::Operation::Trunc, {x}) : x; }
Value infinity_test(Value x) { return idioms::is_infinite(is_float(x.dtype()) ? x : cast(x, DType::F32)); }

Value convert_hard_tanh(const NodeContext& node) {
  return ops::clamp(node.input(), node.real("t_min", 0), node.real("t_max", 24));
}

Value convert_thresholded_relu(const NodeContext& node) {
  return select(node.input() > node.real("threshold", 1), node.input(), node.real("value", 0));
}

Value elu(const NodeContext& node, Value x) { return idioms::elu(x, node.real("alpha", 1), x); }
Value celu(const NodeContext& node, Value x) {
  return idioms::elu(x, node.real("alpha", 1), x / node.real("alpha", 1));
}
Value selu(const NodeContext& node, Value x) { return node.real("scale") * idioms::elu(x, node.real("alpha"), x); }
Value hard_shrink(const NodeContext& node, Value x) { return idioms::shrink(x, node.real("threshold", 0.5), 0); }

Value soft_shrink(const NodeContext& node, Value x) {
  const double limit = node.real("threshold lambda", 0.5);
  return idioms::shrink(x, limit, limit);
}

Value softplus(const NodeContext& node, Value x) {
  const double beta = node.real("beta", 1);
  return select(x * beta > node.real("threshold", 20), x, idioms::softplus(x * beta) / beta);
}

Value scaled_tanh(const NodeContext& node, Value x) {
  return node.real("scale_b", 1.7159) * ops::tanh(x * node.real("scale_a", 0.67));
}

Value logit(const NodeContext& node, Value x) {
  if (const double margin = node.real("eps", 1e-6); margin != 0) x = ops::clamp(x, margin, 1 - margin);
  return ops::log(x / (1 - x));
}

/// The largest of each run of `groups` channels.
Value convert_maxout(const NodeContext& node) {
  const Value x = node.input();
  const int64_t axis = normalise_axis(node.integer("axis", 1), x.rank());
  const Dim run = node.size("groups", {1, loop::max_size});
  const Value runs = ops::split_axis(x, axis, {loop::floor_div(x.dim(axis), run), run});
  return ops::squeeze(ops::reduce_max(runs, {axis + 1}), {axis + 1});
}

/// With one operand, the gate is the first half of its last axis.
Value convert_swiglu(const NodeContext& node) {
  const Value x = node.input();
  if (node.has("Y")) return ops::swish(x) * node.input("Y");
  const Value halves = ops::split_axis(x, -1, {2, loop::floor_div(x.dim(-1), 2)});
  return ops::swish(ops::entry(halves, -2, int64_t{0})) * ops::entry(halves, -2, 1);
}

}  // namespace

void add_activation_converters(ConverterTable& table) {
  using enum loop::Operation;
  using Node = const NodeContext&;
  for (const auto function : {Abs, Acos, Acosh, Asin, Asinh,   Atan, Atanh, Ceil, Cos, Cosh,
                              Erf, Exp,  Floor, Log,  Sigmoid, Sin,  Sinh,  Sqrt, Tan, Tanh}) {
    table.add({name_of(function), name_of(function)}, unary(function));
  }
  table.add("bitwise_not", unary(Not));
  table.add("cast", convert_cast);
  table.add("celu", float_formula(celu));
  table.add("clip", "X Min Max", convert_clip);
  table.add("dropout", "X Seed p", convert_dropout);
  table.add("elu", float_formula(elu));
  table.add("expm1", float_formula([](Node, Value x) { return ops::expm1(x); }));
  table.add("gelu", convert_gelu);
  table.add({"hardshrink", "hard_shrink"}, float_formula(hard_shrink));
  table.add({"hardsigmoid", "hard_sigmoid"}, convert_hard_sigmoid);
  table.add({"hardswish", "hard_swish"}, formula(ops::hard_swish));
  table.add({"hardtanh", "brelu"}, convert_hard_tanh);
  table.add("increment", convert_increment);
  table.add({"isfinite", "isfinite_v2"}, formula([](Value x) { return ~(infinity_test(x) | idioms::is_nan(x)); }));
  table.add({"isinf", "isinf_v2"}, formula(infinity_test));
  table.add({"isnan", "isnan_v2"}, formula(idioms::is_nan));
  table.add("leaky_relu", convert_leaky_relu);
  table.add("log10", float_formula([](Node, Value x) { return ops::log(x) / std::numbers::ln10; }));
  table.add("log1p", float_formula([](Node, Value x) { return ops::log1p(x); }));
  table.add("log2", float_formula([](Node, Value x) { return ops::log(x) / std::numbers::ln2; }));
  table.add("log_softmax", convert_log_softmax);
  table.add("logical_not", formula([](Value x) { return ~cast(x, DType::Bool); }));
  table.add("logit", float_formula(logit));
  table.add("logsigmoid", float_formula([](Node, Value x) { return -idioms::softplus(-x); }));
  table.add("maxout", convert_maxout);
  table.add("mish", formula(ops::mish));
  table.add("pow", convert_pow);
  table.add("prelu", "X Alpha", convert_prelu);
  table.add("reciprocal", formula([](Value x) { return 1 / x; }));
  table.add("relu", formula([](Value x) { return ops::max(x, 0); }));
  table.add("relu6", formula([](Value x) { return ops::clamp(x, 0, 6); }));
  table.add("round", convert_round);
  table.add("rrelu", convert_rrelu);
  table.add("rsqrt", formula([](Value x) { return 1 / ops::sqrt(x); }));
  table.add("scale", "X ScaleTensor", convert_scale);
  table.add("selu", float_formula(selu));
  table.add("sign", formula(idioms::sign));
  table.add("silu swish", convert_swish);
  table.add("softmax", convert_softmax);
  table.add("softplus", float_formula(softplus));
  table.add("softshrink", float_formula(soft_shrink));
  table.add("softsign", float_formula([](Node, Value x) { return idioms::softsign(x); }));
  table.add("square", formula([](Value x) { return x * x; }));
  table.add("stanh", float_formula(scaled_tanh));
  table.add({"swiglu", ""}, "X Y", convert_swiglu);
  table.add("tanh_shrink", float_formula([](Node, Value x) { return x - ops::tanh(x); }));
  table.add("thresholded_relu", convert_thresholded_relu);
  table.add("trunc", formula(truncated));
}

}  // namespace ferrule::paddle
