// Operators that combine, search or order the elements along axes.
#include "importers/aten/operators/shared.h"
#include "importers/common/common.h"
#include "ops/nn/norm.h"
#include "ops/reduction.h"

namespace ferrule::aten {
namespace {

using namespace ops;
using loop::Operation;

/// It keeps the axes, with size 1.
using Reducer = std::function<Value(Call node, Value x, const Axes& axes)>;

Value finish_reducing(Call node, Value reduced, const Axes& axes) {
  return node.flag("keepdim") ? reduced : squeeze(reduced, axes);
}

/// No axes stand for all of them.
Convert over_dims(const Reducer& reducer) {
  return [=](Call node) {
    const Value x = at_least_vector(cast(node.tensor(0, node.result_dtype()), node.working_dtype()));
    const Axes given = node.integers("dim");
    const Axes axes = given.empty() ? all_axes(x.rank()) : normalise_axes(given, x.rank());
    return finish_reducing(node, reducer(node, x, axes), axes);
  };
}

Convert combining(Operation combine) {
  return over_dims([=](Call, Value x, const Axes& axes) { return reduce(combine, x, axes); });
}

/// Here an empty list of axes stands for none.
Convert any_or_all(Operation combine) {
  return [=](Call node) {
    const Value x = cast(at_least_vector(node.tensor(0, DType::Bool)), DType::U8);
    const Axes axes = node.has("dim") ? normalise_axes(node.integers("dim"), x.rank()) : all_axes(x.rank());
    return finish_reducing(node, reduce(combine, x, axes), axes) > 0.0;
  };
}

Value variance(Call node, Value x, const Axes& axes) {
  const double correction = node.has("unbiased") ? node.real("unbiased") : node.real("correction", 1);
  const Value count = size_like(x, product(sizes_of(x.shape(), axes)));
  const Value biased = moments(x, axes).variance;
  return correction == 0 ? biased : biased * (count / max(count - correction, 0.0));
}

Value mean_along(Call /*node*/, Value x, const Axes& axes) { return reduce_mean(x, axes); }

Values convert_var_mean(Call node) {
  return {over_dims(variance)(node).values.front(), over_dims(mean_along)(node).values.front()};
}

Value convert_diff(Call node) {
  Values parts;
  for (const char* key : {"prepend", "self", "append"}) {
    if (node.has(key)) parts.push_back(cast(node.tensor(key, node.result_dtype()), node.working_dtype()));
  }
  const int64_t axis = node.integer("dim", -1);
  if (node.integer("n", 1) == 0) return node.tensor();
  if (node.integer("n", 1) > max_nesting) throw unsupported_error("it takes over {} differences", max_nesting);
  Value x = concat(parts, axis);
  for (int64_t order = 0; order < node.integer("n", 1); ++order) {
    const Dim count = loop::max(x.dim(axis) - 1, 0);
    const Value later = slice_axis(x, axis, x.dim(axis) - count, count);
    const Value earlier = slice_axis(x, axis, 0, count);
    x = node.result_dtype() == DType::Bool ? cast(not_equal(later, earlier), x.dtype()) : later - earlier;
  }
  return x;
}

Value comparable(Value x) { return at_least_vector(x.dtype() == DType::Bool ? cast(x, DType::U8) : widened(x)); }

Convert extreme_position(Operation extreme) {
  return [=](Call node) {
    const Value x = comparable(node.tensor());
    if (node.has("dim"))
      return finish_reducing(node, idioms::position_of(extreme, x, axis_of(node, x)), {axis_of(node, x)});
    return reshape(idioms::position_of(extreme, idioms::flattened(x), 0),
                   Shape(node.flag("keepdim") ? x.rank() : 0, 1));
  };
}

Convert extreme_and_position(Operation extreme) {
  return [=](Call node) {
    const Value x = comparable(node.tensor());
    const Axes axes{axis_of(node, x)};
    return Values{finish_reducing(node, reduce(extreme, x, axes), axes),
                  finish_reducing(node, idioms::position_of(extreme, x, axes.front()), axes)};
  };
}

Convert running(Operation combine) {
  return [=](Call node) { return scan(combine, at_least_vector(promoted(node)), node.integer("dim")); };
}

Values convert_topk(Call node) {
  const Value x = comparable(node.tensor());
  const Dim count = node.tensor().rank() == 0 ? Dim(int64_t{1}) : node.size("k");
  return idioms::top_k(x, count, axis_of(node, x, -1), node.flag("largest", true));
}

/// It is always stable.
Values convert_sort(Call node) {
  const Value x = comparable(node.tensor());
  const int64_t axis = axis_of(node, x, -1);
  return idioms::top_k(x, x.dim(axis), axis, node.flag("descending"));
}

}  // namespace

void add_reduction_converters(ConverterTable& table) {
  using enum Operation;
  table.add("sum sum.dim_IntList", combining(Add));
  table.add("prod prod.dim_int", combining(Mul));
  table.add("amax max", combining(Max));
  table.add("amin min", combining(Min));
  table.add("any any.dim any.dims", any_or_all(Max));
  table.add("all all.dim all.dims", any_or_all(Min));
  table.add("mean mean.dim", over_dims(mean_along));
  table.add("var_mean.correction", convert_var_mean);
  table.add("var var.dim var.correction", over_dims(variance));
  table.add("std std.dim std.correction",
            over_dims([](Call node, Value x, const Axes& axes) { return ops::sqrt(variance(node, x, axes)); }));
  table.add("logsumexp", over_dims([](Call, Value x, const Axes& axes) { return idioms::log_sum_exp(x, axes); }));
  table.add("linalg_vector_norm",
            over_dims([](Call node, Value x, const Axes& axes) { return vector_norm(x, node.real("ord", 2), axes); }));
  table.add("argmax", extreme_position(Max));
  table.add("argmin", extreme_position(Min));
  table.add("max.dim", extreme_and_position(Max));
  table.add("min.dim", extreme_and_position(Min));
  table.add("cumsum", running(Add));
  table.add("cumprod", running(Mul));
  table.add("diff", convert_diff);
  table.add("topk", convert_topk);
  table.add("sort sort.stable", convert_sort);
  table.add("argsort argsort.stable", [](Call node) { return convert_sort(node).back(); });
}

}  // namespace ferrule::aten
