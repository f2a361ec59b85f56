#include "importers/common/idioms.h"
#include "importers/onnx/operators/building_blocks.h"
#include "ops/reduction.h"
#include "ops/require.h"

namespace ferrule::onnx {
namespace {

using loop::Operation;
using ops::cast;
using ops::reduce_sum;

/// Keeps the axes, with size 1. Its result may be of a wider type than its input.
using Reduction = Value (*)(Value x, Axes axes);

Converter reduction(Reduction reduce, int64_t first_opset_with_input = 18) {
  return [=](const NodeContext& node) {
    const Value x = node.input(0);
    Axes axes = idioms::distinct_axes(axes_of(node, 1, first_opset_with_input).value_or(Axes()), x.rank());
    if (axes.empty() && !node.flag("noop_with_empty_axes")) axes = all_axes(x.rank());
    const Value reduced = cast(reduce(x, axes), x.dtype());
    return node.flag("keepdims", true) ? reduced : ops::squeeze(reduced, axes);
  };
}

/// For formulas with a root or a logarithm in them.
Value as_real(Value x) { return is_float(x.dtype()) ? ops::widened(x) : cast(x, DType::F64); }

Value reduce_product(Value x, Axes axes) { return ops::reduce(Operation::Mul, x, std::move(axes)); }
Value reduce_l1(Value x, Axes axes) { return reduce_sum(ops::abs(x), std::move(axes)); }

Value reduce_sum_square(Value x, Axes axes) {
  x = ops::widened(x);
  return reduce_sum(x * x, std::move(axes));
}

Value reduce_l2(Value x, Axes axes) { return ops::sqrt(reduce_sum_square(as_real(x), std::move(axes))); }
Value reduce_log_sum(Value x, Axes axes) { return ops::log(reduce_sum(as_real(x), std::move(axes))); }

Value reduce_log_sum_exp(Value x, Axes axes) { return idioms::log_sum_exp(as_real(x), std::move(axes)); }

Converter position_of(Operation extreme) {
  return [extreme](const NodeContext& node) {
    const int64_t axis = node.integer("axis", 0);
    const Value position = idioms::position_of(extreme, node.input(0), axis, node.flag("select_last_index"));
    return node.flag("keepdims", true) ? position : ops::squeeze(position, {axis});
  };
}

Converter cumulative(Operation combine) {
  return [=](const NodeContext& node) {
    const Value x = node.input(0);
    const int64_t axis = normalise_axis(node.known_integers(as_scalar(node.input(1)), "the axis").front(), x.rank());
    return ops::scan(combine, x, axis, node.flag("exclusive"), node.flag("reverse"));
  };
}

Value convert_log_cum_sum_exp(const NodeContext& node) { return ops::log_scan(node.input(0), node.integer("axis", 0)); }

}  // namespace

void add_reduction_converters(ConverterTable& table) {
  table.add("ArgMax", 1, position_of(Operation::Max));
  table.add("ArgMin", 1, position_of(Operation::Min));
  table.add("CumProd", 26, cumulative(Operation::Mul));
  table.add("CumSum", 11, cumulative(Operation::Add));
  table.add("LogCumSumExp", 29, convert_log_cum_sum_exp);
  table.add("ReduceL1", 1, reduction(reduce_l1));
  table.add("ReduceL2", 1, reduction(reduce_l2));
  table.add("ReduceLogSum", 1, reduction(reduce_log_sum));
  table.add("ReduceLogSumExp", 1, reduction(reduce_log_sum_exp));
  table.add("ReduceMax", 1, reduction(ops::reduce_max));
  table.add("ReduceMean", 1, reduction(ops::reduce_mean));
  table.add("ReduceMin", 1, reduction(ops::reduce_min));
  table.add("ReduceProd", 1, reduction(reduce_product));
  table.add("ReduceSum", 1, reduction(reduce_sum, 13));
  table.add("ReduceSumSquare", 1, reduction(reduce_sum_square));
}

}  // namespace ferrule::onnx
