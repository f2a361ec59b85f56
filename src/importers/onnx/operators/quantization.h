#pragma once

#include "importers/onnx/converter_table.h"
#include "ops/sources.h"

/// What the converters of quantised operators share.
namespace ferrule::onnx {

/// The tensor (codes - zero_point) * scale. The zero point may be absent.
struct Quantized {
  Value codes;
  Value scale;
  Value zero_point;
};

/// The one `accuracy_level` that changes anything: the input may be rounded to 8 bits.
inline constexpr int64_t int8_accuracy = 4;

/// The zero point of packed weights that state none.
inline Value middle_code(GraphBuilder& graph, int64_t bits) { return ops::scalar(graph, DType::F32, 1 << (bits - 1)); }

/// As uint8, with the scale and zero point that just cover `x` and 0.
Quantized quantize_dynamically(Value x);

/// The exact int32 matmul of the codes less their zero points. A vector is by row for `a` and by column for `b`.
Value centred_product(const Quantized& a, const Quantized& b);
/// That times both scales, plus the bias if there is one.
Value float_product(const Quantized& a, const Quantized& b, Value bias = {});
/// round(sums * factor) + zero_point. A vector of factors lies along `axis`.
Value requantized(Value sums, Value factor, int64_t axis, Value zero_point);

Value convert_quantize_linear(const NodeContext& node);
Value convert_dequantize_linear(const NodeContext& node);
/// With the attributes of `node`, and `x` in place of its first input.
Value qlinear_conv(const NodeContext& node, Value x);

}  // namespace ferrule::onnx
