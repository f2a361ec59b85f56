#include "ops/nn/softmax.h"

#include "graph/define_op.h"
#include "ops/elementwise.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"

namespace ferrule::ops {
namespace {

/// Shifted so that no exponential overflows.
Value below_largest(Value x, int64_t axis) {
  require_float(x, "the input");
  const Value wide = widened(x);
  return wide - reduce_max(wide, {axis});
}

}  // namespace

Value Softmax::decompose(Value x) const {
  // None is positive. Saying so spares the exponential its work for large results.
  const Value weights = exp(-abs(below_largest(x, axis)));
  return cast(weights * (1 / reduce_sum(weights, {axis})), x.dtype());
}

Value LogSoftmax::decompose(Value x) const {
  const Value shifted = below_largest(x, axis);
  // A largest element adds exactly 1. Summed apart from that, the others do not vanish when they are tiny.
  const Value is_largest = equal(shifted, 0);
  const Value ties = reduce_sum(cast(is_largest, shifted.dtype()), {axis}) - 1;
  return cast(shifted - log1p(ties + reduce_sum(select(is_largest, 0, exp(shifted)), {axis})), x.dtype());
}

Value softmax(Value x, int64_t axis) { return add_node(Softmax{normalise_axis(axis, x.rank())}, {x}); }
Value log_softmax(Value x, int64_t axis) { return add_node(LogSoftmax{normalise_axis(axis, x.rank())}, {x}); }

Value hardmax(Value x, int64_t axis) {
  const Value position = along_axis(iota(x.builder(), x.dim(axis)), axis, x.rank());
  const Value is_largest = equal(x, reduce_max(x, {axis})) | not_equal(x, x);
  const Value first = reduce_min(select(is_largest, position, size_like(position, x.dim(axis))), {axis});
  return cast(equal(position, first), x.dtype());
}

void add_softmax_ops(OpTable& table) { add_ops<Softmax, LogSoftmax>(table); }

}  // namespace ferrule::ops
