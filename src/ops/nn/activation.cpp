#include "ops/nn/activation.h"

#include <cmath>
#include <numbers>

#include "graph/define_op.h"
#include "ops/nn/common.h"

namespace ferrule::ops {
namespace {

/// x * gate(x), rounded once.
Value gated(Value x, FunctionRef<Value(Value)> gate) {
  require_float(x, "the input");
  const Value wide = widened(x);
  return cast(wide * gate(wide), x.dtype());
}

}  // namespace

Value Gelu::decompose(Value x) const {
  if (!approximate) return gated(x, [](Value v) { return (erf(v * (1 / std::numbers::sqrt2)) + 1) * 0.5; });
  // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
  const double linear = 2 * std::sqrt(2 / std::numbers::pi);
  return gated(x, [&](Value v) { return sigmoid(v * (v * v * (0.044715 * linear) + linear)); });
}

Value HardSigmoid::decompose(Value x) const {
  require_float(x, "the input");
  return cast(clamp(widened(x) * slope + offset, 0, 1), x.dtype());
}

Value HardSwish::decompose(Value x) const {
  return gated(x, [](Value v) { return HardSigmoid{}.decompose(v); });
}

Value Swish::decompose(Value x) const {
  return gated(x, [&](Value v) { return sigmoid(slope == 1 ? v : v * slope); });
}

Value Mish::decompose(Value x) const {
  // With e = exp(x) the gate is n / (n + 2) for n = e * (e + 2). From x = 20 on it rounds to 1.
  return gated(x, [](Value v) {
    const Value e = exp(min(v, 20));
    const Value n = e * (e + 2);
    return n / (n + 2);
  });
}

Value gelu(Value x, bool approximate) { return add_node(Gelu{approximate}, {x}); }
Value hard_sigmoid(Value x, double slope, double offset) { return add_node(HardSigmoid{slope, offset}, {x}); }
Value hard_swish(Value x) { return add_node(HardSwish{}, {x}); }
Value swish(Value x, double slope) { return add_node(Swish{slope}, {x}); }
Value mish(Value x) { return add_node(Mish{}, {x}); }

void add_activation_ops(OpTable& table) { add_ops<Gelu, HardSigmoid, HardSwish, Swish, Mish>(table); }

}  // namespace ferrule::ops
