#include "ops/quantization.h"

#include "importers/onnx/operators/building_blocks.h"
#include "ops/matmul.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

using ops::cast;

/// A vector has no axis 1, which is the default.
int64_t axis_of(const NodeContext& node) { return node.input(0).rank() == 1 ? 0 : node.integer("axis", 1); }

Value convert_quantize_linear(const NodeContext& node) {
  const Value scale = node.input(1);
  Value zero_point = node.optional_input(2);
  const DType to = node.dtype("output_dtype", zero_point ? zero_point.dtype() : DType::U8);
  if (!zero_point) zero_point = zero_of(node.graph(), to);
  if (zero_point.dtype() != to) throw model_error("output_dtype differs from the type of the zero point");
  const bool can_divide = is_float(scale.dtype()) && scale.dtype() != DType::F8E8M0;
  const DType precision = node.dtype("precision", can_divide ? scale.dtype() : DType::F32);
  return ops::quantize(node.input(0), cast(scale, precision), zero_point,
                       {axis_of(node), node.integer("block_size", 0), node.flag("saturate", true)});
}

Value convert_dequantize_linear(const NodeContext& node) {
  const Value x = node.input(0);
  const Value scale = node.input(1);
  const Value zero_point = node.optional_input(2) ? node.input(2) : zero_of(node.graph(), x.dtype());
  const DType to = node.dtype("output_dtype", scale.dtype() == DType::F8E8M0 ? DType::F32 : scale.dtype());
  return ops::dequantize(x, scale, zero_point, {axis_of(node), node.integer("block_size", 0), to});
}

Values convert_dynamic_quantize_linear(const NodeContext& node) {
  const Value x = node.input(0);
  const Value low = ops::min(as_scalar(ops::reduce_min(x, all_axes(x.rank()))), 0);
  const Value high = ops::max(as_scalar(ops::reduce_max(x, all_axes(x.rank()))), 0);
  const Value scale = ops::select(ops::equal(high, low), 1, (high - low) / UINT8_MAX);
  const Value zero_point = cast(ops::round(-low / scale), DType::U8);
  return {ops::quantize(x, scale, zero_point), scale, zero_point};
}

/// A vector for the left operand of a matmul has one element for each row.
Value by_row(Value parameter) {
  if (!parameter || parameter.rank() != 1) return parameter;
  return parameter.dim(0).is(1) ? as_scalar(parameter) : ops::unsqueeze(parameter, {1});
}

/// Integers are multiplied exactly.
Value centred_product(Value a, Value a_zero_point, Value b, Value b_zero_point) {
  const DType wide = is_float(a.dtype()) || is_float(b.dtype()) ? DType::F32 : DType::I32;
  const auto centred = [&](Value x, Value zero) { return zero ? cast(x, wide) - cast(zero, wide) : cast(x, wide); };
  const Value lhs = centred(a, by_row(a_zero_point));
  return ops::matmul(lhs, centred(b, b_zero_point));
}

Value convert_matmul_integer(const NodeContext& node) {
  return centred_product(node.input(0), node.optional_input(2), node.input(1), node.optional_input(3));
}

Value convert_qlinear_matmul(const NodeContext& node) {
  const Value sum = centred_product(node.input(0), node.input(2), node.input(3), node.input(5));
  const Value scale = ops::widened(by_row(node.input(1))) * ops::widened(node.input(4)) / ops::widened(node.input(6));
  const Value scaled = cast(sum, scale.dtype()) * scale;
  return ops::quantize(scaled, ops::scalar_like(scale, 1), as_scalar(node.input(7)));
}

}  // namespace

void add_quantization_converters(ConverterTable& table) {
  table.add("DequantizeLinear", 10, convert_dequantize_linear);
  table.add("DynamicQuantizeLinear", 11, convert_dynamic_quantize_linear);
  table.add("MatMulInteger", 10, convert_matmul_integer);
  table.add("QLinearMatMul", 10, convert_qlinear_matmul);
  table.add("QuantizeLinear", 10, convert_quantize_linear);
}

}  // namespace ferrule::onnx
