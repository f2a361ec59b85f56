// Tensors that follow from attributes and a few numbers.
#include "importers/onnx/operators/building_blocks.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/require.h"

namespace ferrule::onnx {
namespace {

using ops::cast;

Tensor constant_value(const NodeContext& node) {
  if (node.has("sparse_value")) return node.tensor("sparse_value");
  if (node.has("value_int")) return Tensor::filled({}, Scalar::of_integer(DType::I64, node.integer("value_int")));
  if (node.has("value_ints")) return Tensor::of_integers(node.integers("value_ints"));
  if (node.has("value_float")) return Tensor::filled({}, Scalar::of_real(DType::F32, node.real("value_float")));
  if (node.has("value_floats")) {
    const std::vector<float> reals = node.reals("value_floats");
    return Tensor(DType::F32, {std::ssize(reals)}, reals.data(), nullptr).copy();
  }
  if (node.has("value_string")) return Tensor::of_strings({}, {node.text("value_string")});
  if (node.has("value_strings")) {
    const std::vector<std::string> texts = node.texts("value_strings");
    return Tensor::of_strings({std::ssize(texts)}, texts);
  }
  return node.tensor("value");
}

Value convert_constant(const NodeContext& node) { return ops::constant(node.graph(), constant_value(node)); }

Value convert_constant_of_shape(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  const Value fill = node.has("value") ? ops::constant(graph, node.tensor("value")) : zero_of(graph, DType::F32);
  return ops::broadcast(as_scalar(fill), node.sizes(node.input(0), plain_sizes));
}

Value convert_eye_like(const NodeContext& node) {
  const Value x = node.input(0);
  ops::require_rank(x, 2, "the input");
  const Value diagonal = ops::size_value(node.graph(), node.integer("k", 0));
  return cast(ops::equal(positions(x, 1) - positions(x, 0), diagonal), node.dtype("dtype", x.dtype()));
}

/// ceil((limit - start) / delta), or 0 if that is negative.
Dim range_length(const NodeContext& node, Value start, Value limit, Value delta) {
  if (is_integer(start.dtype()) && start.contents() && limit.contents() && delta.constant()) {
    const int64_t step = std::clamp(delta.constant().at(0).integer(), signed_sizes.min, signed_sizes.max);
    const Dim distance = loop::simplify((node.size(limit) - node.size(start)) * (step < 0 ? -1 : 1));
    if (step == 0) throw model_error("its delta is 0");
    const Dim length = loop::ceil_div(distance, std::abs(step));
    return node.is_never_negative(distance) ? length : loop::max(length, 0);
  }
  if (is_float(start.dtype())) {
    const Value length = ops::ceil(cast(limit - start, DType::F64) / cast(delta, DType::F64));
    return node.size(ops::max(length, 0), plain_sizes);
  }
  const Value back = cast(start, DType::I64) - cast(limit, DType::I64);
  return node.size(ops::max(-floor_div(back, cast(delta, DType::I64)), 0), plain_sizes);
}

Value convert_range(const NodeContext& node) {
  const DType dtype = node.input(0).dtype();
  const DType wide = is_narrow_float(dtype) ? node.dtype("stash_type", DType::F32) : dtype;
  const auto number = [&](size_t position) { return cast(as_scalar(node.input(position)), wide); };
  const Value start = number(0);
  const Value delta = number(2);
  const auto is = [](Value x, double value) { return x.constant() && x.constant().at(0).real() == value; };

  Value range = ops::iota(node.graph(), range_length(node, start, number(1), delta));
  if (!delta.constant() || is(delta, 0)) {
    range = ops::require(range, node.size(ops::equal(delta, 0), {0, 1}) == 0, "its delta is 0");
  }
  range = cast(range, wide);
  if (!is(delta, 1)) range = range * delta;
  if (!is(start, 0)) range = start + range;
  return cast(range, dtype);
}

Value convert_one_hot(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  const Dim depth = node.size(node.input(1), plain_sizes);
  const Value values = ops::with_shape(node.input(2), {2}, "the values");
  const auto value = [&](int64_t i) { return as_scalar(ops::slice_axis(values, 0, i, 1)); };

  const int64_t axis = node.integer("axis", -1);
  Value indices = ops::unsqueeze(cast(node.input(0), DType::I64), {axis});
  if (node.opset() >= 11) indices = ops::select(indices < 0, indices + ops::size_value(graph, depth), indices);
  const Value classes = ops::along_axis(ops::iota(graph, depth), axis, indices.rank());
  return ops::select(ops::equal(indices, classes), value(1), value(0));
}

}  // namespace

void add_generator_converters(ConverterTable& table) {
  table.add("Constant", 1, convert_constant);
  table.add("ConstantOfShape", 9, convert_constant_of_shape);
  table.add("EyeLike", 9, convert_eye_like);
  table.add("OneHot", 9, convert_one_hot);
  table.add("Range", 11, convert_range);
}

}  // namespace ferrule::onnx
