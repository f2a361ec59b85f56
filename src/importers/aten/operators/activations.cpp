#include <cmath>

#include "importers/aten/operators/shared.h"

#include "ops/nn/activation.h"
#include "ops/nn/softmax.h"
#include "ops/reduction.h"

namespace ferrule::aten {
namespace {

using namespace ops;

Value convert_elu(Call node) {
  const Value x = promoted(node);
  return select(x <= 0.0, node.real("alpha", 1) * ops::expm1(x * node.real("input_scale", 1)), x) *
         node.real("scale", 1);
}

Value convert_prelu(Call node) {
  const Value x = promoted(node);
  const Value slope = idioms::flattened(promoted(node, "weight"));
  return select(x > 0.0, x, x * (x.rank() < 2 ? reshape(slope, {}) : along_axis(slope, 1, x.rank())));
}

Value convert_leaky_relu(Call node) {
  const Value x = promoted(node);
  return select(x < 0.0, x * node.real("negative_slope", 0.01), x);
}

Value convert_softplus(Call node) {
  const Value x = promoted(node);
  const double beta = node.real("beta", 1);
  return select(x * beta > node.real("threshold", 20), x, idioms::softplus(x * beta) / beta);
}

Value convert_glu(Call node) {
  const Value x = promoted(node);
  const int64_t axis = axis_of(node, x, -1);
  const Values halves = idioms::split(x, axis, Shape(2, loop::floor_div(x.dim(axis), 2)));
  return halves[0] * sigmoid(halves[1]);
}

Convert along_dim(Value (*function)(Value, int64_t)) {
  return [=](Call node) { return function(at_least_vector(node.tensor(0, node.result_dtype())), node.integer("dim")); };
}

/// A row of nothing but -infinity gives zeros.
Value convert_safe_softmax(Call node) {
  const Value x = at_least_vector(node.tensor(0, node.result_dtype()));
  const int64_t axis = axis_of(node, x);
  return select(equal(reduce_max(x, {axis}), -INFINITY), 0.0, softmax(x, axis));
}

}  // namespace

void add_activation_converters(ConverterTable& table) {
  table.add("relu", [](Call node) { return max(node.tensor(), 0.0); });
  table.add("relu6", [](Call node) { return clamp(node.tensor(), 0.0, 6); });
  table.add("hardtanh",
            [](Call node) { return clamp(node.tensor(), node.real("min_val", -1), node.real("max_val", 1)); });
  table.add("leaky_relu", convert_leaky_relu);
  table.add("prelu", convert_prelu);
  table.add("elu", convert_elu);
  table.add("gelu", [](Call node) { return gelu(node.tensor(), node.text("approximate") == "tanh"); });
  table.add("silu", [](Call node) { return swish(node.tensor()); });
  table.add("mish", [](Call node) { return mish(node.tensor()); });
  table.add("hardswish", [](Call node) { return hard_swish(node.tensor()); });
  table.add("hardsigmoid", [](Call node) { return hard_sigmoid(node.tensor(), 1.0 / 6, 0.5); });
  table.add("softplus", convert_softplus);
  table.add("glu", convert_glu);
  table.add("softmax.int _softmax", along_dim(softmax));
  table.add("log_softmax.int _log_softmax", along_dim(log_softmax));
  table.add("_safe_softmax", convert_safe_softmax);
}

}  // namespace ferrule::aten
