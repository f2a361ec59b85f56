#include "importers/common/formulas.h"

#include <cmath>

#include "ops/nn/common.h"
#include "ops/reduction.h"

namespace ferrule::idioms {

Value zero_of(GraphBuilder& graph, DType dtype) {
  return dtype == DType::String ? ops::constant(graph, Tensor::of_strings({}, {""})) : ops::scalar(graph, dtype, 0);
}

Value positions(Value x, int64_t axis) { return ops::along_axis(ops::iota(x.builder(), x.dim(axis)), axis, x.rank()); }

Shape sizes_between(Value x, int64_t begin, int64_t end) {
  return {x.shape().begin() + begin, x.shape().begin() + end};
}

Value is_nan(Value x) { return ops::not_equal(x, x); }

Value is_infinite(Value x) { return ops::equal(ops::abs(ops::widened(x)), INFINITY); }

Value floor_div(Value a, Value b) { return ops::elementwise(loop::Operation::FloorDiv, {a, b}); }

Value floor_mod(Value a, Value b) { return ops::elementwise(loop::Operation::FloorMod, {a, b}); }

Value rounded_once(Value x, FunctionRef<Value(Value)> formula) {
  return ops::cast(formula(ops::widened(x)), x.dtype());
}

Value flattened(Value x) { return ops::reshape(x, {product(x.shape())}); }

Value sign(Value x) { return ops::select(x > 0, 1, is_unsigned(x.dtype()) ? x : ops::select(x < 0, -1, x)); }
Value elu(Value x, double alpha, Value exponent) { return ops::select(x < 0, alpha * (ops::exp(exponent) - 1), x); }
Value softplus(Value x) { return ops::max(x, 0) + ops::log1p(ops::exp(-ops::abs(x))); }
Value softsign(Value x) { return x / (1 + ops::abs(x)); }

Value shrink(Value x, double limit, double bias) {
  return ops::select(x < -limit, x + bias, ops::select(x > limit, x - bias, 0));
}

Value log_sum_exp(Value x, Axes axes) {
  const Value peak = ops::reduce_max(x, axes);
  const Value shift = ops::select(is_infinite(peak), 0, peak);
  return shift + ops::log(ops::reduce_sum(ops::exp(x - shift), std::move(axes)));
}

}  // namespace ferrule::idioms
