#include "importers/onnx/converter_table.h"
#include "ops/broadcast.h"
#include "ops/control_flow.h"
#include "ops/matmul.h"
#include "ops/nn/attention.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"

namespace ferrule::onnx {
namespace {

using namespace ops;

/// The tokens are on the last axis but one. Even with none, the body of their loop has to be well formed.
Value at_token(Value x, const Dim& token) {
  return x.dim(-2).is(0) ? squeeze(reduce_sum(x, {-2}), {-2}) : entry(x, -2, token);
}

/// What each token does to a state of [batch, heads, key features, value features].
struct Recurrence {
  Value queries;  ///< [batch, heads, query heads for each, tokens, features]
  Value keys;     ///< This and the rest are [batch, heads, tokens, features], where 1 may stand for all.
  Value values;
  Value decay;  ///< Optional, and a logarithm.
  Value rate;   ///< Optional: with it, a value corrects what the state holds for its key.

  Value advance(Value state, const Dim& token) const {
    const Value key = at_token(keys, token);
    Value value = at_token(values, token);
    if (decay) state = state * unsqueeze(exp(at_token(decay, token)), {3});
    if (rate) value = (value - contract("bhk,bhkv->bhv", key, state)) * at_token(rate, token);
    return state + unsqueeze(key, {3}) * unsqueeze(value, {2});
  }

  Value read(Value state, const Dim& token) const {
    return contract("bhgk,bhkv->bhgv", at_token(queries, token), state);
  }
};

/// Each head several times in a row, to make `heads` of them.
Value repeat_heads(Value x, int64_t heads) {
  const Shape repeated{x.dim(0), x.dim(1), loop::floor_div(heads, x.dim(1)), x.dim(2), x.dim(3)};
  return reshape(broadcast(unsqueeze(x, {2}), repeated), {x.dim(0), heads, x.dim(2), x.dim(3)});
}

Recurrence recurrence(const NodeContext& node) {
  const int64_t key_heads = node.integer("kv_num_heads");
  const int64_t value_heads = node.integer("v_num_heads", 0);
  const int64_t heads = value_heads == 0 ? key_heads : value_heads;
  const auto input = [&](size_t position, const Dim& count) {
    return split_heads(widened(node.input(position)), count);
  };
  Recurrence steps{input(0, node.integer("q_num_heads")), repeat_heads(input(1, key_heads), heads), input(2, heads)};
  if (value_heads != 0) steps.queries = repeat_heads(steps.queries, heads);
  steps.queries = split_axis(steps.queries, 1, {heads, loop::floor_div(steps.queries.dim(1), heads)});

  const std::string rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (rule.starts_with("gated")) steps.decay = input(4, heads);
  if (rule.ends_with("delta")) steps.rate = input(5, node.input(5).dim(-1));
  return steps;
}

Values convert_linear_attention(const NodeContext& node) {
  const Recurrence steps = recurrence(node);
  const Shape shape{steps.values.dim(0), steps.values.dim(1), steps.keys.dim(3), steps.values.dim(3)};
  const Value past = node.optional_input(3);
  const Value initial =
      past ? widened(with_shape(past, shape, "the state")) : broadcast(scalar_like(steps.values, 0), shape);

  const Values results =
      repeat(node.graph(), steps.keys.dim(2), {initial}, [&](const Dim& token, const Values& carried) {
        const Value state = with_shape(steps.advance(carried[0], token), shape, "the state");
        const Value y = steps.read(state, token);
        return node.has_output(2) ? Values{state, y, state} : Values{state, y};
      });

  const Value y = merge_trailing_axes(move_axis(results[1], 0, 1), 2);
  const double scale = node.real("scale", 0);
  const DType dtype = node.input(0).dtype();
  const DType state_dtype = past ? past.dtype() : dtype;
  Values outputs{cast(scale != 0 ? y * scale : y / sqrt(size_like(y, shape[2])), dtype), cast(results[0], state_dtype)};
  if (node.has_output(2)) outputs.push_back(cast(move_axis(results[2], 0, 1), state_dtype));
  return outputs;
}

}  // namespace

void add_nn_linear_attention_converters(ConverterTable& table) {
  table.add("LinearAttention", 27, convert_linear_attention);
}

}  // namespace ferrule::onnx
