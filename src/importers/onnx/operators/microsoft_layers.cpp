#include <map>

#include "importers/onnx/operators/building_blocks.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/activation.h"
#include "ops/nn/common.h"
#include "ops/nn/norm.h"
#include "ops/quantization.h"
#include "ops/reduction.h"

/// The fused layers that ONNX Runtime's optimisers write, attention aside, and the operators that it had before ONNX.
namespace ferrule::onnx {
namespace {

using namespace ops;

double bert_epsilon(const NodeContext& node) { return node.real("epsilon", 1e-12F); }

Value plus_optional(Value x, Value term) { return term ? x + cast(term, x.dtype()) : x; }

Value skip_sum(const NodeContext& node, size_t bias_position) {
  return plus_optional(plus_optional(widened(node.input(0)), node.input(1)), node.optional_input(bias_position));
}

Values convert_skip_layer_normalization(const NodeContext& node) {
  const DType dtype = node.input(0).dtype();
  const Value sum = skip_sum(node, 4);
  const Value y = layer_norm({-1, bert_epsilon(node)}, sum, node.input(2), node.optional_input(3));
  const Moments rows = moments(sum, {-1});
  return {cast(y, dtype), cast(rows.mean, DType::F32), cast(1 / sqrt(rows.variance + bert_epsilon(node)), DType::F32),
          cast(sum, dtype)};
}

Values convert_skip_simplified_layer_normalization(const NodeContext& node) {
  const DType dtype = node.input(0).dtype();
  const Value sum = skip_sum(node, 3);
  const Value y = rms_norm({-1, bert_epsilon(node)}, sum, node.input(2));
  const Value inverse = cast(1 / sqrt(reduce_mean(sum * sum, {-1}) + bert_epsilon(node)), DType::F32);
  return {cast(y, dtype), broadcast(scalar_like(inverse, 0), inverse.shape()), inverse, cast(sum, dtype)};
}

/// The floats that some elements of the input at `position` stand for.
using Decode = FunctionRef<Value(Value elements, size_t position)>;

Values embed_and_normalise(const NodeContext& node, Value positions, DType dtype, Decode decode) {
  const auto look_up = [&](size_t position, Value ids) {
    const Value table = node.input(position);
    return decode(gather(table, check_indices(ids, table.dim(0)), 0), position);
  };
  const Value words = node.input(0);
  require_rank(words, 2, "the input ids");
  Value sum = look_up(2, words);
  sum = sum + (positions ? look_up(3, positions) : decode(slice_axis(node.input(3), 0, 0, words.dim(1)), 3));
  if (const Value segments = node.optional_input(1)) sum = sum + look_up(4, segments);

  const Value mask = node.optional_input(7);
  const Value lengths = mask ? squeeze(reduce_sum(cast(equal(mask, 1), DType::I32), {1}), {1})
                             : broadcast(scalar(node.graph(), DType::I32, 0), {words.dim(0)});
  const Value y = layer_norm({-1, bert_epsilon(node)}, sum, decode(node.input(5), 5), decode(node.input(6), 6));
  return {cast(y, dtype), lengths, cast(sum, dtype)};
}

Values convert_embed_layer_normalization(const NodeContext& node) {
  return embed_and_normalise(node, node.optional_input(8), node.input(2).dtype(),
                             [](Value elements, size_t /*position*/) { return widened(elements); });
}

/// The scales of the five tables follow the mask, and their zero points follow those.
Values convert_quantized_embed_layer_normalization(const NodeContext& node) {
  return embed_and_normalise(node, {}, DType::F32, [&](Value codes, size_t position) {
    return dequantize(codes, as_scalar(node.input(position + 6)), as_scalar(node.input(position + 11)));
  });
}

/// The operator that the attribute `activation` names, if there is one, with `settings` for its own attributes.
Value activated(const NodeContext& node, Value x, Attributes settings) {
  if (!node.has("activation")) return x;
  const std::string name = node.choice(
      "activation", {"Celu", "Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "ParametricSoftplus", "Relu",
                     "ScaledTanh", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  // Clip had its bounds as attributes until opset 11.
  return node.as(name, name == "Clip" ? 6 : 14, {x}, std::move(settings));
}

Value convert_fused_conv(const NodeContext& node) {
  Value y = node.as("Conv", 11, {node.input(0), node.input(1), node.optional_input(2)}, node.attributes());
  if (const Value residual = node.optional_input(3)) y = y + with_shape(residual, y.shape(), "Z");

  const std::map<std::string, std::vector<std::string>> parameters{
      {"Clip", {"min", "max"}}, {"HardSigmoid", {"alpha", "beta"}}, {"LeakyRelu", {"alpha"}}};
  Attributes settings;
  if (const auto found = parameters.find(node.text("activation", "")); found != parameters.end()) {
    const auto& [activation, names] = *found;
    const std::vector<float> values = node.reals("activation_params");
    if (values.size() != names.size()) {
      throw model_error("`activation_params` has {} entries, and {} takes {}", values.size(), activation, names.size());
    }
    for (size_t i = 0; i < names.size(); ++i) settings[names[i]] = values[i];
  }
  return activated(node, y, std::move(settings));
}

Value convert_fused_gemm(const NodeContext& node) {
  constexpr std::string_view prefix = "activation_";
  Attributes settings;
  for (const auto& [name, value] : node.attributes()) {
    if (name.starts_with(prefix)) settings[name.substr(prefix.size())] = value;
  }
  return activated(node, node.all_as("Gemm", 13, node.items(), node.attributes()).front().value, std::move(settings));
}

Value convert_gated_add(const NodeContext& node) {
  refuse_if(static_cast<bool>(node.optional_input(3)), "`gate_weight`");
  return node.input(0) + node.input(1) * node.input(2);
}

Value convert_fused_matmul(const NodeContext& node) {
  const auto operand = [&](size_t position, const std::string& letter) {
    Value x = node.input(position);
    if (x.rank() < 2) return x;
    if (node.flag("transBatch" + letter)) x = move_axis(x, 0, -2);
    return node.flag("trans" + letter) ? move_axis(x, -1, -2) : x;
  };
  const Value left = operand(0, "A");
  const Value y = matmul(left, operand(1, "B"));
  const double alpha = node.real("alpha", 1);
  return alpha == 1 ? y : y * alpha;
}

Value biased_input(const NodeContext& node) { return plus_optional(node.input(0), node.optional_input(1)); }

Value convert_bias_split_gelu(const NodeContext& node) {
  const Value x = biased_input(node);
  const Dim half = loop::floor_div(x.dim(-1), 2);
  const Value gate = gelu(slice_axis(x, -1, half, half));
  return slice_axis(x, -1, 0, half) * gate;
}

Value convert_gemm_fast_gelu(const NodeContext& node) {
  return gelu(plus_optional(matmul(node.input(0), node.input(1)), node.optional_input(2)), true);
}

}  // namespace

void add_microsoft_layers_converters(ConverterTable& table) {
  using Node = const NodeContext&;
  const auto add = [&](const char* name, Converter converter) {
    table.add("com.microsoft", name, 1, std::move(converter));
  };
  add("BiasGelu", [](Node node) { return gelu(biased_input(node)); });
  add("BiasSplitGelu", convert_bias_split_gelu);
  add("EmbedLayerNormalization", convert_embed_layer_normalization);
  add("FastGelu", [](Node node) { return gelu(biased_input(node), true); });
  add("FusedConv", convert_fused_conv);
  add("FusedGemm", convert_fused_gemm);
  add("FusedMatMul", convert_fused_matmul);
  add("GatedAdd", convert_gated_add);
  add("GatherND", same_as("GatherND", 11));
  add("Gelu", [](Node node) { return gelu(node.input(0)); });
  add("GemmFastGelu", convert_gemm_fast_gelu);
  add("GridSample", same_as("GridSample", 16));
  add("QEmbedLayerNormalization", convert_quantized_embed_layer_normalization);
  add("QuickGelu", [](Node node) { return swish(node.input(0), node.real("alpha", 1.702F)); });
  add("SkipLayerNormalization", convert_skip_layer_normalization);
  add("SkipSimplifiedLayerNormalization", convert_skip_simplified_layer_normalization);
  add("TransposeMatMul", convert_fused_matmul);
  add("Trilu", same_as("Trilu", 14));
}

}  // namespace ferrule::onnx
