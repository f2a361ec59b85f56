#pragma once

#include "graph/builder.h"

/// Short formulas that the converters of several formats use.
namespace ferrule::idioms {

/// A scalar that is zero, false or the empty string.
Value zero_of(GraphBuilder& graph, DType dtype);
/// Each element's index along one axis, in a shape that broadcasts against `x`.
Value positions(Value x, int64_t axis);
/// The sizes of the axes from `begin` to just before `end`.
Shape sizes_between(Value x, int64_t begin, int64_t end);
Value is_nan(Value x);
Value is_infinite(Value x);
Value floor_div(Value a, Value b);
Value floor_mod(Value a, Value b);
/// `formula` of a narrow float, worked out in float32 and rounded once.
Value rounded_once(Value x, FunctionRef<Value(Value)> formula);
Value flattened(Value x);

Value sign(Value x);
/// x where that is not negative, and elsewhere alpha * (exp(exponent) - 1).
Value elu(Value x, double alpha, Value exponent);
/// log(1 + exp(x)), with no overflow on the way.
Value softplus(Value x);
Value softsign(Value x);
/// 0 within `limit` of zero, and elsewhere x moved toward zero by `bias`.
Value shrink(Value x, double limit, double bias);
/// The axes stay, with size 1.
Value log_sum_exp(Value x, Axes axes);

}  // namespace ferrule::idioms
