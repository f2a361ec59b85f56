#include "ops/nn/attention.h"

#include "graph/define_op.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/nn/softmax.h"

namespace ferrule::ops {
namespace {

/// For each head, the rows of `x` times the matrix of the head that it shares. `shared_axes` orders that matrix's axes:
/// "k" is summed over and "n" is kept.
Value contract_heads(Value x, Value shared, std::string_view shared_axes) {
  const Dim& heads = x.dim(1);
  const Dim& shared_heads = shared.dim(1);
  if (loop::same(heads, shared_heads)) return contract(fmt::format("bhmk,bh{}->bhmn", shared_axes), x, shared);
  if (loop::can_prove(heads % shared_heads != 0)) {
    throw model_error("the heads of {} cannot share those of {}", to_string(x.type()), to_string(shared.type()));
  }
  const Value grouped = split_axis(x, 1, {shared_heads, loop::floor_div(heads, shared_heads)});
  const Value y = contract(fmt::format("bhgmk,bh{}->bhgmn", shared_axes), grouped, shared);
  return reshape(y, {y.dim(0), heads, y.dim(3), y.dim(4)});
}

}  // namespace

Value Attention::decompose(Value queries, Value keys, Value values, Value bias) const {
  return cast(mix(softmax(biased(capped(scores(queries, keys)), bias), -1), values), queries.dtype());
}

Value Attention::scores(Value queries, Value keys) const {
  require_float(queries, "the queries");
  require_rank(queries, 4, "the queries");
  require_rank(keys, 4, "the keys");
  const Value wide = widened(queries);
  const Value products = contract_heads(wide, widened(keys), "nk");
  return products * (scale != 0 ? scalar_like(products, scale) : 1 / sqrt(size_like(products, queries.dim(3))));
}

Value Attention::capped(Value scores) const { return cap > 0 ? tanh(scores * (1 / cap)) * cap : scores; }

Value Attention::biased(Value scores, Value bias) {
  return bias ? with_shape(scores + cast(bias, scores.dtype()), scores.shape(), "the biased scores") : scores;
}

Value Attention::mix(Value probabilities, Value values) {
  require_rank(values, 4, "the values");
  return contract_heads(probabilities, cast(values, probabilities.dtype()), "kn");
}

Value attention(Attention settings, Value queries, Value keys, Value values, Value bias) {
  return add_node(settings, present({queries, keys, values, bias}));
}

Value SinkAttention::decompose(Value queries, Value keys, Value values, Value bias, Value sinks) const {
  const Value own = biased(capped(scores(queries, keys)), bias);
  const Value sink = broadcast(along_axis(cast(sinks, own.dtype()), 1, 4), {own.dim(0), own.dim(1), own.dim(2), 1});
  return cast(mix(slice_axis(softmax(concat({own, sink}, 3), -1), 3, 0, own.dim(3)), values), queries.dtype());
}

Value sink_attention(Attention settings, Value queries, Value keys, Value values, Value bias, Value sinks) {
  return add_node(SinkAttention{settings}, {queries, keys, values, bias, sinks});
}

Value ExtendCache::decompose(Value past, Value fresh, Value kept) const {
  if (!length.defined()) throw model_error("it needs a length");
  require_rank(past, 4, "the cache");
  require_rank(fresh, 4, "the new keys or values");
  const Dim count = fresh.dim(2);
  const Shape shape{fresh.dim(0), fresh.dim(1), length, fresh.dim(3)};
  const auto padded_to = [](Value x, const Dim& rows) {
    return pad(x, Shape(4, 0), {0, 0, rows - x.dim(2), 0}, scalar_like(x, 0));
  };
  past = padded_to(with_shape(past, {shape[0], shape[1], past.dim(2), shape[3]}, "the cache"), length);
  // An empty axis cannot be indexed, even if what comes of it is not used.
  fresh = padded_to(fresh, loop::max(count, 1));

  const Value row = unsqueeze(iota(fresh.builder(), length), {1}) - AttentionBias::per_batch(kept);
  const Value moved = gather_elements(fresh, broadcast(row, shape), 2);
  return select(row < 0, past, select(row < size_like(row, count), moved, 0));
}

Value extend_cache(Value past, Value fresh, Value kept, const Dim& length) {
  return add_node(ExtendCache{length}, {past, fresh, kept});
}

Value split_heads(Value x, const Dim& heads) {
  require_rank(x, 3, "a tensor of packed heads");
  if (loop::can_prove(heads < 1 || x.dim(2) % heads != 0)) {
    throw model_error("{} does not divide into {} heads", to_string(x.type()), to_string(Shape{heads}));
  }
  return transpose(split_axis(x, 2, {heads, loop::floor_div(x.dim(2), heads)}), {0, 2, 1, 3});
}

Value merge_heads(Value x) { return merge_trailing_axes(transpose(x, {0, 2, 1, 3}), 2); }

AttentionBias::AttentionBias(Value queries, Value keys) : queries_(queries), keys_(keys) {}

void AttentionBias::add(Value term) {
  if (!term) return;
  term = cast(term, accumulator_for(queries_.dtype()));
  total_ = total_ ? total_ + term : term;
}

void AttentionBias::allow(Value condition, double penalty) {
  add(select(condition, scalar(condition.builder(), accumulator_for(queries_.dtype()), 0), penalty));
}

void AttentionBias::allow_band(Value first, int64_t back, int64_t ahead) {
  const Value own = per_batch(first) + unsqueeze(iota(first.builder(), queries_.dim(2)), {1});
  if (back >= 0) allow_from(own - size_like(own, std::min(back, loop::max_size)));
  if (ahead >= 0) allow_before(own + size_like(own, std::min(ahead, loop::max_size) + 1));
}

Value AttentionBias::key_positions() const { return iota(keys_.builder(), keys_.dim(2)); }

Value AttentionBias::per_batch(Value integers) {
  integers = cast(integers, DType::I64);
  return integers.rank() == 0 ? integers : along_axis(merge_trailing_axes(integers, 0), 0, 4);
}

Value rotate_pairs(Value x, Value cosines, Value sines, bool interleaved) {
  require_float(x, "the input");
  require_rank(x, 4, "the input");
  require_rank(cosines, 3, "the cosines");
  const Dim pairs = cosines.dim(2);
  const Value wide = widened(x);
  const auto for_each_head = [&](Value table) {
    return broadcast(unsqueeze(cast(table, wide.dtype()), {1}), {x.dim(0), 1, x.dim(2), pairs});
  };
  cosines = for_each_head(cosines);
  sines = for_each_head(sines);

  const Dim step = interleaved ? 2 : 1;
  const Value first = slice_axis(wide, 3, 0, pairs, step);
  const Value second = slice_axis(wide, 3, interleaved ? Dim(1) : pairs, pairs, step);
  const int64_t pair_axis = interleaved ? 4 : 3;
  const Value turned = concat({unsqueeze(first * cosines - second * sines, {pair_axis}),
                               unsqueeze(first * sines + second * cosines, {pair_axis})},
                              pair_axis);
  const Value leading = cast(merge_trailing_axes(turned, 3), x.dtype());
  if (same(leading.shape(), x.shape())) return leading;
  return concat({leading, slice_axis(x, 3, 2 * pairs, x.dim(3) - 2 * pairs)}, 3);
}

void add_attention_ops(OpTable& table) { add_ops<Attention, SinkAttention, ExtendCache>(table); }

}  // namespace ferrule::ops
