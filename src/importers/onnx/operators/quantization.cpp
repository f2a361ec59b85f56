#include "importers/onnx/operators/quantization.h"

#include "importers/onnx/operators/building_blocks.h"
#include "ops/matmul.h"
#include "ops/quantization.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

using ops::cast;

/// A vector has no axis 1, which is the default.
int64_t axis_of(const NodeContext& node) { return node.input(0).rank() == 1 ? 0 : node.integer("axis", 1); }

Values convert_dynamic_quantize_linear(const NodeContext& node) {
  const Quantized y = quantize_dynamically(node.input(0));
  return {y.codes, y.scale, y.zero_point};
}

Value scalar_if_single(Value parameter) {
  return parameter && product(parameter.shape()).is(1) ? as_scalar(parameter) : parameter;
}

/// A vector for the left operand of a matmul has one element for each row.
Value by_row(Value parameter) {
  parameter = scalar_if_single(parameter);
  return parameter && parameter.rank() == 1 ? ops::unsqueeze(parameter, {1}) : parameter;
}

Value product_of_scales(const Quantized& a, const Quantized& b) {
  const Value first = ops::widened(by_row(a.scale));
  return first * ops::widened(scalar_if_single(b.scale));
}

Value convert_matmul_integer(const NodeContext& node) {
  return centred_product({.codes = node.input(0), .zero_point = node.optional_input(2)},
                         {.codes = node.input(1), .zero_point = node.optional_input(3)});
}

Value convert_qlinear_matmul(const NodeContext& node) {
  const Quantized a{node.input(0), node.input(1), node.input(2)};
  const Quantized b{node.input(3), node.input(4), node.input(5)};
  const Value sums = centred_product(a, b);
  return requantized(sums, product_of_scales(a, b) / ops::widened(node.input(6)), -1, as_scalar(node.input(7)));
}

}  // namespace

Quantized quantize_dynamically(Value x) {
  const auto extreme = [&](loop::Operation which) {
    // The rows of a sequence come first, so that threads can share the work. An image's layout is not yet decided.
    const Value rows = x.rank() == 2 || x.rank() == 3 ? ops::reduce(which, x, {-1}) : x;
    return as_scalar(ops::reduce(which, rows, all_axes(x.rank())));
  };
  const Value low = ops::min(extreme(loop::Operation::Min), 0);
  const Value high = ops::max(extreme(loop::Operation::Max), 0);
  const Value scale = ops::select(ops::equal(high, low), 1, (high - low) / UINT8_MAX);
  const Value zero_point = cast(ops::round(-low / scale), DType::U8);
  return {ops::quantize(x, scale, zero_point), scale, zero_point};
}

Value centred_product(const Quantized& a, const Quantized& b) {
  const bool has_floats = is_float(a.codes.dtype()) || is_float(b.codes.dtype());
  const auto centred = [&](Value x, Value zero) {
    if (!has_floats) return ops::centred(x, zero);
    return zero ? cast(x, DType::F32) - cast(zero, DType::F32) : cast(x, DType::F32);
  };
  const Value lhs = centred(a.codes, by_row(a.zero_point));
  return ops::matmul(lhs, centred(b.codes, scalar_if_single(b.zero_point)));
}

Value float_product(const Quantized& a, const Quantized& b, Value bias) {
  const Value sums = cast(centred_product(a, b), DType::F32);
  const Value y = sums * product_of_scales(a, b);
  return cast(bias ? y + cast(bias, DType::F32) : y, a.scale.dtype());
}

Value requantized(Value sums, Value factor, int64_t axis, Value zero_point) {
  const bool is_along_axis = factor.rank() <= 1 && sums.rank() > 0;
  const Value steps = is_along_axis ? ops::dequantize(sums, factor, ops::scalar_like(sums, 0), {.axis = axis})
                                    : cast(sums, factor.dtype()) * factor;
  return ops::quantize(steps, ops::scalar_like(steps, 1), zero_point);
}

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

void add_quantization_converters(ConverterTable& table) {
  table.add("DequantizeLinear", 10, convert_dequantize_linear);
  table.add("DynamicQuantizeLinear", 11, convert_dynamic_quantize_linear);
  table.add("MatMulInteger", 10, convert_matmul_integer);
  table.add("QLinearMatMul", 10, convert_qlinear_matmul);
  table.add("QuantizeLinear", 10, convert_quantize_linear);
}

}  // namespace ferrule::onnx
