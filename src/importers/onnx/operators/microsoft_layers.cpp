#include "importers/onnx/converter_table.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/activation.h"
#include "ops/nn/common.h"
#include "ops/nn/norm.h"
#include "ops/reduction.h"

/// The fused layers that ONNX Runtime's optimisers write, attention aside.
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

Values convert_embed_layer_normalization(const NodeContext& node) {
  const auto look_up = [](Value table, Value ids) {
    return widened(gather(table, check_indices(ids, table.dim(0)), 0));
  };
  const Value words = node.input(0);
  require_rank(words, 2, "the input ids");
  const Value positions = node.optional_input(8);
  Value sum = look_up(node.input(2), words);
  sum = sum + (positions ? look_up(node.input(3), positions) : widened(slice_axis(node.input(3), 0, 0, words.dim(1))));
  if (const Value segments = node.optional_input(1)) sum = sum + look_up(node.input(4), segments);

  const Value mask = node.optional_input(7);
  const Value lengths = mask ? squeeze(reduce_sum(cast(equal(mask, 1), DType::I32), {1}), {1})
                             : broadcast(scalar(node.graph(), DType::I32, 0), {words.dim(0)});
  const DType dtype = node.input(2).dtype();
  return {cast(layer_norm({-1, bert_epsilon(node)}, sum, node.input(5), node.input(6)), dtype), lengths,
          cast(sum, dtype)};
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
  add("FusedMatMul", convert_fused_matmul);
  add("Gelu", [](Node node) { return gelu(node.input(0)); });
  add("GemmFastGelu", convert_gemm_fast_gelu);
  add("QuickGelu", [](Node node) { return swish(node.input(0), node.real("alpha", 1.702F)); });
  add("SkipLayerNormalization", convert_skip_layer_normalization);
  add("SkipSimplifiedLayerNormalization", convert_skip_simplified_layer_normalization);
}

}  // namespace ferrule::onnx
