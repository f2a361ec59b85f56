#include <cmath>

#include "conversion.h"

namespace ferrule::onednn {
namespace {

using enum dnnl::algorithm;

/// The one element of a constant that adds no axes to the result.
std::optional<float> scalar_in(const Network& network, const Node& node, size_t operand) {
  const Tensor& tensor = network.tensors[node.inputs[operand]];
  const bool is_scalar = tensor.constant && element_count(tensor.shape) == 1;
  if (!is_scalar || network.shape(node.inputs[1 - operand]) != node.shape) return std::nullopt;
  return *tensor.constant;
}

Converter unary(Eltwise function) {
  return [=](Network& network, const Node& node) { return network.eltwise(node.inputs[0], function); };
}

using WithScalar = Eltwise (*)(float);

/// With a finite scalar on one side it is an Eltwise, and so can become a post-op.
Converter binary(Algorithm algorithm, WithScalar on_left, WithScalar on_right) {
  return [=](Network& network, const Node& node) {
    for (const size_t side : {1, 0}) {
      const WithScalar function = side == 0 ? on_left : on_right;
      const std::optional<float> scalar = scalar_in(network, node, side);
      if (function != nullptr && scalar && std::isfinite(*scalar)) {
        return network.eltwise(node.inputs[1 - side], function(*scalar));
      }
    }
    return network.binary(algorithm, node.inputs[0], node.inputs[1]);
  };
}

Eltwise plus(float term) { return {eltwise_linear, 1, term}; }
Eltwise minus(float term) { return {eltwise_linear, 1, -term}; }
Eltwise taken_from(float term) { return {eltwise_linear, -1, term}; }
Eltwise times(float factor) { return {eltwise_linear, factor, -0.F}; }
Eltwise at_least(float bound) { return bound == 0 ? Eltwise{eltwise_relu} : Eltwise{eltwise_clip, bound, INFINITY}; }
Eltwise at_most(float bound) { return {eltwise_clip, -INFINITY, bound}; }

/// Models spell a missing bound as an infinite one, which would otherwise fail the check for finite operands.
Converter bound(Algorithm algorithm, WithScalar function, float no_bound) {
  return [=, otherwise = binary(algorithm, function, function)](Network& network, const Node& node) {
    for (const size_t side : {1, 0}) {
      if (scalar_in(network, node, side) == no_bound) return node.inputs[1 - side];
    }
    return otherwise(network, node);
  };
}

Id power(Network& network, const Node& node) {
  const std::optional<float> exponent = scalar_in(network, node, 1);
  if (!exponent) refuse("it takes only one constant exponent");
  return network.eltwise(node.inputs[0], {eltwise_pow, 1, *exponent});
}

Id gelu(Network& network, const Node& node) {
  return network.eltwise(node.inputs[0], {node.field<bool>("approximate") ? eltwise_gelu_tanh : eltwise_gelu_erf});
}

Id swish(Network& network, const Node& node) {
  return network.eltwise(node.inputs[0], {eltwise_swish, node.field<float>("slope")});
}

Id hard_sigmoid_in_two_steps(Network& network, const Node& node) {
  const Eltwise line{eltwise_linear, node.field<float>("slope"), node.field<float>("offset")};
  return network.eltwise(network.eltwise(node.inputs[0], line), {eltwise_clip, 0, 1});
}

}  // namespace

void add_elementwise_converters() {
  add_converter("neg", unary(times(-1)));
  add_converter("abs", unary({eltwise_abs}));
  add_converter("round", unary({eltwise_round}));
  add_converter("sqrt", unary({eltwise_sqrt}));
  add_converter("exp", unary({eltwise_exp}));
  add_converter("log", unary({eltwise_log}));
  add_converter("tanh", unary({eltwise_tanh}));
  add_converter("sigmoid", unary({eltwise_logistic}));
  add_converter("mish", unary({eltwise_mish}));
  add_converter("gelu", gelu);
  add_converter("swish", swish);
  add_converter("pow", power);

  add_converter("add", binary(binary_add, plus, plus));
  add_converter("sub", binary(binary_sub, taken_from, minus));
  add_converter("mul", binary(binary_mul, times, times));
  add_converter("div", binary(binary_div, nullptr, nullptr));  // A reciprocal would round differently.
  add_converter("max", bound(binary_max, at_least, -INFINITY));
  add_converter("min", bound(binary_min, at_most, INFINITY));

  // Version 2 has the slope and the offset built in. Version 3 takes them, and without them gives zeros.
  add_converter("hard_swish", unary({eltwise_hardswish}), "2.x");
  add_converter("hard_swish", unary({eltwise_hardswish, 1.F / 6, 0.5F}), ">=3");

  add_converter("hard_sigmoid", hard_sigmoid_in_two_steps);
#if DNNL_VERSION_MAJOR >= 3
  const auto hard_sigmoid = [](Network& network, const Node& node) {
    return network.eltwise(node.inputs[0],
                           {eltwise_hardsigmoid, node.field<float>("slope"), node.field<float>("offset")});
  };
  add_converter("hard_sigmoid", hard_sigmoid, ">=3");
#endif
}

}  // namespace ferrule::onednn
