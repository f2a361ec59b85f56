// The quantised operators that ONNX Runtime's quantiser and optimisers write, attention and LSTM aside. Most are a
// float operator between dequantize and quantize, which a pass turns back into work on bytes.

#include "importers/onnx/operators/building_blocks.h"
#include "importers/onnx/operators/nn_window.h"
#include "importers/onnx/operators/quantization.h"
#include "ops/broadcast.h"
#include "ops/matmul.h"
#include "ops/nn/pool.h"
#include "ops/nn/softmax.h"
#include "ops/quantization.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

using namespace ops;

Value zero_point_at(const NodeContext& node, size_t position, DType dtype) {
  return node.optional_input(position) ? as_scalar(node.input(position)) : zero_of(node.graph(), dtype);
}

/// The input at `position` as floats. Its scale and zero point follow it.
Value real_input(const NodeContext& node, size_t position) {
  const Value codes = node.input(position);
  return dequantize(codes, as_scalar(node.input(position + 1)), zero_point_at(node, position + 2, codes.dtype()));
}

/// `y` quantised with the scale at `position` and the zero point after it.
Value coded(const NodeContext& node, Value y, size_t position) {
  return quantize(y, as_scalar(node.input(position)), zero_point_at(node, position + 1, node.input(0).dtype()));
}

/// Applies `layer`, which takes and gives channels first, to the first input in the layout that the node says.
Value in_its_layout(const NodeContext& node, Value x, FunctionRef<Value(Value)> layer) {
  return node.flag("channels_last") ? channels_last(layer(channels_first(x))) : layer(x);
}

Value convert_qlinear_leaky_relu(const NodeContext& node) {
  const Value x = real_input(node, 0);
  return coded(node, select(x < 0, x * node.real("alpha", 0.01F), x), 3);
}

Value convert_qlinear_average_pool(const NodeContext& node) {
  return in_its_layout(node, real_input(node, 0), [&](Value x) {
    return coded(node, average_pool({pooling(node, x), node.flag("count_include_pad")}, x), 3);
  });
}

Value convert_qlinear_global_average_pool(const NodeContext& node) {
  return in_its_layout(node, real_input(node, 0),
                       [&](Value x) { return coded(node, reduce_mean(x, spatial_axes(x)), 3); });
}

Value convert_nhwc_max_pool(const NodeContext& node) {
  return channels_last(node.as("MaxPool", 12, {channels_first(node.input(0))}, node.attributes()));
}

Value convert_qlinear_concat(const NodeContext& node) {
  if (node.input_count() < 5 || node.input_count() % 3 != 2) {
    throw model_error("it needs a scale and a zero point for its result and for each part");
  }
  Values parts;
  for (size_t position = 2; position < node.input_count(); position += 3) {
    parts.push_back(quantize(real_input(node, position), as_scalar(node.input(0)), as_scalar(node.input(1))));
  }
  return concat(parts, node.integer("axis"));
}

Value convert_qlinear_softmax(const NodeContext& node) {
  const Value x = real_input(node, 0);
  const int64_t axis = node.integer("axis", -1);
  // Before opset 13, a softmax took all the axes from `axis` on as one.
  const bool merges = node.integer("opset") < 13;
  return coded(node, merges ? reshape(softmax(merge_trailing_axes(x, axis), -1), x.shape()) : softmax(x, axis), 3);
}

Value convert_qlinear_where(const NodeContext& node) {
  const Value first = real_input(node, 1);
  const Value y = select(node.input(0), first, real_input(node, 4));
  return quantize(y, as_scalar(node.input(7)), as_scalar(node.input(8)));
}

Value convert_qgemm(const NodeContext& node) {
  require_rank(node.input(0), 2, "A");
  require_rank(node.input(3), 2, "B");
  const bool is_b_transposed = node.flag("transB");
  Value b_zero_point = node.input(5);
  if (is_b_transposed && b_zero_point.rank() == 1) b_zero_point = along_axis(b_zero_point, 0, 2);
  const Value a = centred(node.input(0), as_scalar(node.input(2)));
  Value sums = contract({node.flag("transA") ? "km" : "mk", is_b_transposed ? "nk" : "kn", "mn"}, a,
                        centred(node.input(3), b_zero_point));
  if (const Value c = node.optional_input(6)) sums = sums + broadcast(c, sums.shape());

  const Value scale = node.real("alpha", 1) * as_scalar(node.input(1)) * node.input(4);
  if (!node.optional_input(7)) return dequantize(sums, scale, scalar_like(sums, 0), {.axis = 1});
  return requantized(sums, scale / as_scalar(node.input(7)), 1, zero_point_at(node, 8, node.input(0).dtype()));
}

Value convert_matmul_integer_to_float(const NodeContext& node) {
  return float_product({node.input(0), node.input(2), node.optional_input(4)},
                       {node.input(1), node.input(3), node.optional_input(5)}, node.optional_input(6));
}

Value convert_dynamic_quantize_matmul(const NodeContext& node) {
  return float_product(quantize_dynamically(node.input(0)), {node.input(1), node.input(2), node.optional_input(3)},
                       node.optional_input(4));
}

Value convert_matmul_integer_16(const NodeContext& node) {
  const bool is_unsigned_product = is_unsigned(node.input(0).dtype()) && is_unsigned(node.input(1).dtype());
  const Value a = cast(node.input(0), DType::I32);
  return cast(matmul(a, cast(node.input(1), DType::I32)), is_unsigned_product ? DType::U32 : DType::I32);
}

}  // namespace

void add_microsoft_quantization_converters(ConverterTable& table) {
  using Node = const NodeContext&;
  const auto add = [&](const char* name, Converter converter) {
    table.add("com.microsoft", name, 1, std::move(converter));
  };
  const auto binary = [](loop::Operation function) {
    return [function](Node node) {
      return coded(node, elementwise(function, {real_input(node, 0), real_input(node, 3)}), 6);
    };
  };
  add("DequantizeLinear", convert_dequantize_linear);
  add("DynamicQuantizeMatMul", convert_dynamic_quantize_matmul);
  add("MatMulInteger16", convert_matmul_integer_16);
  add("MatMulIntegerToFloat", convert_matmul_integer_to_float);
  add("NhwcMaxPool", convert_nhwc_max_pool);
  add("QGemm", convert_qgemm);
  add("QLinearAdd", binary(loop::Operation::Add));
  add("QLinearAveragePool", convert_qlinear_average_pool);
  add("QLinearConcat", convert_qlinear_concat);
  add("QLinearConv",
      [](Node node) { return in_its_layout(node, node.input(0), [&](Value x) { return qlinear_conv(node, x); }); });
  add("QLinearGlobalAveragePool", convert_qlinear_global_average_pool);
  add("QLinearLeakyRelu", convert_qlinear_leaky_relu);
  add("QLinearMul", binary(loop::Operation::Mul));
  add("QLinearSigmoid", [](Node node) { return coded(node, sigmoid(real_input(node, 0)), 3); });
  add("QLinearSoftmax", convert_qlinear_softmax);
  add("QLinearWhere", convert_qlinear_where);
  add("QuantizeLinear", convert_quantize_linear);
}

}  // namespace ferrule::onnx
