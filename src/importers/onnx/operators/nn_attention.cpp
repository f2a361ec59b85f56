#include <limits>

#include "importers/onnx/converter_table.h"
#include "ops/indexing.h"
#include "ops/nn/attention.h"
#include "ops/nn/common.h"
#include "ops/nn/softmax.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

using namespace ops;

constexpr double infinity = std::numeric_limits<double>::infinity();

Value as_heads(const NodeContext& node, Value x, std::string_view head_count) {
  return x.rank() == 3 ? split_heads(x, node.integer(head_count)) : x;
}

/// A mask that is shorter than the keys hides the rest.
void add_mask(AttentionBias& bias, Value mask, const Dim& keys) {
  const bool is_boolean = mask.dtype() == DType::Bool;
  if (mask.rank() > 0) {
    Shape missing(mask.rank(), 0);
    missing.back() = keys - mask.dim(-1);
    mask = pad(mask, Shape(mask.rank(), 0), missing, scalar_like(mask, is_boolean ? 0 : -infinity));
  }
  is_boolean ? bias.allow(mask) : bias.add(mask);
}

Value attention_bias(const NodeContext& node, Value queries, Value keys) {
  AttentionBias bias(queries, keys);
  if (const Value mask = node.optional_input(3)) add_mask(bias, mask, keys.dim(2));

  const Value past = node.optional_input(4);
  Value first_query = size_value(node.graph(), past ? past.dim(2) : Dim(0));
  if (const Value lengths = node.optional_input(6)) {
    bias.allow_before(AttentionBias::per_batch(lengths));
    if (!past) first_query = lengths - size_like(lengths, queries.dim(2));
  }
  const int64_t ahead = node.flag("is_causal") ? 0 : node.integer("right_window_size", -1);
  bias.allow_band(first_query, node.integer("left_window_size", -1), ahead);
  return bias.total();
}

/// A query that may see no key gives zeros.
Value zero_where_blind(const NodeContext& node, Value rows, Value bias) {
  // With only a causal mask, each query sees the first key.
  const bool may_be_blind =
      node.optional_input(3) || node.optional_input(6) || node.integer("left_window_size", -1) >= 0;
  if (!may_be_blind) return rows;
  return select(equal(bias.rank() == 0 ? bias : reduce_max(bias, {-1}), -infinity), 0, rows);
}

Value exposed_scores(const NodeContext& node, const Attention& settings, Value queries, Value keys, Value bias) {
  const int64_t steps = node.integer("qk_matmul_output_mode", 0);
  if (steps < 0 || steps > 3) throw model_error("`qk_matmul_output_mode` cannot be {}", steps);
  Value scores = settings.scores(queries, keys);
  if (steps >= 1) scores = settings.capped(scores);
  if (steps >= 2) scores = Attention::biased(scores, bias);
  return steps == 3 ? zero_where_blind(node, softmax(scores, -1), bias) : scores;
}

Values convert_attention(const NodeContext& node) {
  const auto after_past = [&](size_t position, size_t past_position) {
    const Value current = as_heads(node, node.input(position), "kv_num_heads");
    const Value past = node.optional_input(past_position);
    return past ? concat({past, current}, 2) : current;
  };
  const Value present_keys = after_past(1, 4);
  const Value values = after_past(2, 5);
  // The composite works in float32 at least, so `softmax_precision` matters only where it asks for float64.
  const DType dtype = node.input(0).dtype();
  const DType working = node.dtype("softmax_precision", dtype) == DType::F64 ? DType::F64 : dtype;
  const Value queries = cast(as_heads(node, node.input(0), "q_num_heads"), working);
  const Value keys = cast(present_keys, working);

  const Attention settings{node.real("scale", 0), node.real("softcap", 0)};
  const Value bias = attention_bias(node, queries, keys);
  const Value y = cast(zero_where_blind(node, attention(settings, queries, keys, values, bias), bias), dtype);
  Values outputs{node.input(0).rank() == 3 ? merge_heads(y) : y, present_keys, values};
  if (node.has_output(3)) outputs.push_back(cast(exposed_scores(node, settings, queries, keys, bias), dtype));
  return outputs;
}

Value convert_flex_attention(const NodeContext& node) {
  const auto modified = [&](std::string_view subgraph, Value x) {
    if (!node.has(subgraph)) return x;
    const Items results = node.import_subgraph(node.subgraph(subgraph), {x});
    if (results.size() != 1 || !results[0].is_tensor()) throw model_error("`{}` must give one tensor", subgraph);
    return with_shape(results[0].value, x.shape(), fmt::format("the result of `{}`", subgraph));
  };
  Value scores = Attention{node.real("scale", 0)}.scores(node.input(0), node.input(1));
  scores = modified("score_mod", cast(scores, node.dtype("softmax_precision", scores.dtype())));
  return cast(Attention::mix(modified("prob_mod", softmax(scores, -1)), node.input(2)), node.input(2).dtype());
}

Value convert_rotary_embedding(const NodeContext& node) {
  const Value x = as_heads(node, node.input(0), "num_heads");
  const int64_t features = node.integer("rotary_embedding_dim", 0);
  const auto angles = [&](Value table) {
    if (const Value positions = node.optional_input(3))
      table = gather(table, check_indices(positions, table.dim(0)), 0);
    const Dim pairs = loop::floor_div(features > 0 ? Dim(features) : x.dim(3), 2);
    return with_shape(table, {table.dim(0), table.dim(1), pairs}, "the cosines and sines");
  };
  const Value cosines = angles(node.input(1));
  const Value y = rotate_pairs(x, cosines, angles(node.input(2)), node.flag("interleaved"));
  return node.input(0).rank() == 3 ? merge_heads(y) : y;
}

}  // namespace

void add_nn_attention_converters(ConverterTable& table) {
  table.add("Attention", 23, convert_attention);
  table.add("RotaryEmbedding", 23, convert_rotary_embedding);
  table.add("ai.onnx.preview", "FlexAttention", 1, convert_flex_attention);
}

}  // namespace ferrule::onnx
