// Reductions, norms and scans.
#include <cmath>

#include "importers/common/formulas.h"
#include "importers/common/idioms.h"
#include "importers/paddle/converter_table.h"
#include "ops/nn/common.h"
#include "ops/nn/norm.h"
#include "ops/reduction.h"

namespace ferrule::paddle {
namespace {

using ops::cast;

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
  const Value total = reduction(sum)(node).items.front().value;
  return cast(total, node.dtype("dtype out_dtype", total.dtype()));
}

Value log_sum_exp(Value x, Axes axes) {
  return idioms::rounded_once(x, [&](Value wide) { return idioms::log_sum_exp(wide, axes); });
}

/// The order 0 counts the elements that are not zero.
Value norm_of(Value x, double order, const Axes& axes) {
  if (order == 0) return ops::reduce_sum(cast(ops::not_equal(x, 0), x.dtype()), axes);
  if (std::isinf(order)) return order > 0 ? ops::reduce_max(ops::abs(x), axes) : ops::reduce_min(ops::abs(x), axes);
  if (!(order > 0)) throw unsupported_error("the order {} is not supported", order);
  return ops::p_norm(x, order, [&](Value powers) { return ops::reduce_sum(powers, axes); });
}

Value convert_p_norm(const NodeContext& node) {
  const Value x = node.input();
  const Axes axes = node.flag("asvector") ? all_axes(x.rank()) : Axes{node.integer("axis", -1)};
  const Value y = norm_of(x, node.real("porder", 2), axes);
  return node.flag("keepdim") ? y : ops::squeeze(y, axes);
}

Value convert_distance(const NodeContext& node) {
  return ops::reshape(norm_of(idioms::flattened(node.input("X") - node.input("Y")), node.real("p", 2), {0}), {});
}

/// Scales the vectors along an axis to length 1.
Value convert_norm(const NodeContext& node) {
  return idioms::rounded_once(node.input(), [&](Value x) {
    return x / ops::sqrt(ops::reduce_sum(x * x, {node.integer("axis")}) + node.real("epsilon", 1e-10));
  });
}

Convert position_of(loop::Operation extreme) {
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
  return ops::scan(loop::Operation::Add, x, node.integer("axis", -1), node.flag("exclusive"), node.flag("reverse"));
}

Value convert_cumprod(const NodeContext& node) {
  return ops::scan(loop::Operation::Mul, node.input(), node.integer("dim"), node.flag("exclusive"),
                   node.flag("reverse"));
}

}  // namespace

void add_reduction_converters(ConverterTable& table) {
  using enum loop::Operation;
  const auto add = [&](Spelling name, const Convert& convert) { table.add(name, "X axis", convert); };
  add({"sum", "reduce_sum"}, convert_sum);
  add({"mean", "reduce_mean mean"}, reduction(ops::reduce_mean));
  add({"max amax any", "reduce_max reduce_amax reduce_any"}, reduction(ops::reduce_max));
  add({"min amin all", "reduce_min reduce_amin reduce_all"}, reduction(ops::reduce_min));
  add({"prod", "reduce_prod"}, reduction([](Value x, Axes axes) { return ops::reduce(Mul, x, std::move(axes)); }));
  add({"argmax", "arg_max"}, position_of(Max));
  add({"argmin", "arg_min"}, position_of(Min));
  add("cumsum", convert_cumsum);
  add("p_norm", convert_p_norm);
  add("cumprod", convert_cumprod);
  add("frobenius_norm", reduction([](Value x, Axes axes) { return norm_of(x, 2, axes); }));
  add("logsumexp", reduction(log_sum_exp));
  add("norm", convert_norm);
  table.add("dist", "X Y", convert_distance);
}

}  // namespace ferrule::paddle
