#include "ops/nn/fused_attention.h"

#include <limits>

#include "graph/define_op.h"
#include "loop/simplify.h"

namespace ferrule::ops {

using loop::Expr;

void FusedAttention::require_type(Inference& inference, const TensorType& type, const TensorType& expected,
                                  std::string_view what) {
  inference.require_dtype(type, expected.dtype, what);
  inference.require_rank(type, expected.rank(), what);
  for (int64_t axis = 0; axis < type.rank(); ++axis)
    inference.require_equal(type.dim(axis), expected.dim(axis), "size");
}

bool FusedAttention::takes(const TensorType& queries, const TensorType& keys, const TensorType& values) {
  for (const TensorType* type : {&queries, &keys, &values}) {
    if (type->dtype != DType::F32 || type->rank() != 4 || type->dim(1).integer().value_or(0) < 1) return false;
    if (const int64_t features = type->dim(3).integer().value_or(0); features < 1 || features > max_features)
      return false;
  }
  const int64_t heads = *queries.dim(1).integer();
  const int64_t shared = *keys.dim(1).integer();
  return values.dim(1).is(shared) && heads % shared == 0 && heads / shared <= max_group &&
         loop::same(queries.dim(3), keys.dim(3));
}

bool FusedAttention::fits_gpu(const TensorType& keys, const TensorType& values) {
  constexpr int64_t most_features = 128;
  return *keys.dim(3).integer() <= most_features && *values.dim(3).integer() <= most_features;
}

TensorType FusedAttention::infer(Inference& inference, std::span<const TensorType> all) const {
  if (const size_t least = has_sinks ? 6 : 5; all.size() < least || all.size() > least + 1) {
    throw model_error("it does not take {} inputs", all.size());
  }
  const Inputs<TensorType> x = named(all);
  if (!takes(x.queries, x.keys, x.values)) {
    throw model_error("it does not take {}, {} and {}", to_string(x.queries), to_string(x.keys), to_string(x.values));
  }
  const Dim batch = inference.require_equal(inference.require_equal(x.queries.dim(0), x.keys.dim(0), "batch size"),
                                            x.values.dim(0), "batch size");
  const Dim keys = inference.require_equal(x.keys.dim(2), x.values.dim(2), "the number of keys and values");
  inference.require(keys <= INT32_MAX, "there are {} keys, and the limit is 2147483647", {keys});
  require_masks(inference, x, {batch, x.queries.dim(1), x.queries.dim(2), keys});
  return {DType::F32, {batch, x.queries.dim(2), x.queries.dim(1), x.values.dim(3)}};
}

void FusedAttention::require_masks(Inference& inference, const Inputs<TensorType>& x, const Shape& scores) {
  require_type(inference, x.begins, {DType::I64, {scores[0], scores[2]}}, "the first keys");
  require_type(inference, x.ends, {DType::I64, {scores[0], scores[2]}}, "the ends of the keys");
  if (x.sinks) require_type(inference, *x.sinks, {DType::F32, {scores[1]}}, "the sinks");
  if (x.bias) require_type(inference, *x.bias, {DType::F32, scores}, "the bias");
}

FusedAttention::KeySpan FusedAttention::span_of(const Inputs<Operand>& inputs, const Expr& batch, const Expr& query) {
  const auto held = [&](const Operand& bound) { return loop::clamp(bound({batch, query}), 0, inputs.keys.dim(2)); };
  return {held(inputs.begins), held(inputs.ends)};
}

Expr FusedAttention::capped(const Expr& score) const {
  return cap > 0 ? loop::apply(loop::Operation::Tanh, {score * (1 / cap)}) * cap : score;
}

Expr FusedAttention::biased(const Expr& score, const Expr& bias) const {
  return loop::select(bias < replaces_below, bias, score + bias);
}

std::pair<Expr, Expr> FusedAttention::start_of_softmax(const Inputs<Operand>& inputs, const Expr& head) {
  const Expr lowest = loop::constant(DType::F32, std::numeric_limits<float>::lowest());
  // With no keys at all, the result is a sum of nothing: 0, where a total of 0 would give NaN.
  if (!inputs.sinks) return {lowest, loop::cast(DType::F32, loop::simplify(1 - loop::min(inputs.keys.dim(2), 1)))};
  const Expr sink = (*inputs.sinks)({head});
  const Expr largest = loop::max(sink, lowest);
  return {largest, loop::apply(loop::Operation::Exp, {sink - largest})};
}

Expr FusedAttention::normalised(const Expr& sum, const Expr& total) const {
  return zeroes_blind ? loop::select(total > 0.0, sum / total, 0.0) : sum / total;
}

void FusedAttention::emit(ProcedureWriter& writer, const Stored& result, std::span<const Operand> all) const {
  writer.for_each({result.dim(0), result.dim(1), result.dim(2)}, {},
                  [&](const Index& at) { emit_row(writer.code, result, named(all), at); });
}

void FusedAttention::emit_row(loop::Builder& code, const Stored& result, const Inputs<Operand>& x,
                              const Index& at) const {
  const int64_t group = *x.queries.dim(1).integer() / *x.keys.dim(1).integer();
  const Dim& features = result.dim(3);
  const auto wide = [](const Expr& value) { return loop::cast(DType::F64, value); };
  const Expr &batch = at[0], &query = at[1], &head = at[2];
  const Expr shared = loop::floor_div(head, group);
  const auto for_each_score = [&](FunctionRef<void(const Expr& key, const Expr& score)> body) {
    const KeySpan span = span_of(x, batch, query);
    code.range("key", span.begin, span.end, 1, [&](const Expr& key) {
      const Expr dot = code.local("dot", loop::constant(DType::F64, 0));
      code.repeat("i", x.keys.dim(3), [&](const Expr& i) {
        code.assign(dot, dot + wide(x.queries({batch, head, query, i})) * x.keys({batch, shared, key, i}));
      });
      const Expr score = capped(loop::cast(DType::F32, dot * scale));
      body(key, x.bias ? biased(score, (*x.bias)({batch, head, query, key})) : score);
    });
  };
  const auto weight_of = [&](const Expr& excess) { return wide(loop::apply(loop::Operation::Exp, {excess})); };

  const auto [first_largest, first_total] = start_of_softmax(x, head);
  const Expr largest = code.local("largest", first_largest);
  for_each_score([&](const Expr& /*key*/, const Expr& score) { code.assign(largest, loop::max(largest, score)); });
  const Expr total = code.local("total", first_total * weight_of(first_largest - largest));
  const loop::Buffer sums = code.stack_buffer("sums", DType::F64, *features.integer());
  code.repeat("i", features, [&](const Expr& i) { code.store(sums, i, loop::constant(DType::F64, 0)); });
  for_each_score([&](const Expr& key, const Expr& score) {
    const Expr weight = code.let("weight", weight_of(score - largest));
    code.assign(total, total + weight);
    code.repeat("i", features,
                [&](const Expr& i) { code.store(sums, i, sums[i] + weight * x.values({batch, shared, key, i})); });
  });
  code.repeat("i", features, [&](const Expr& i) {
    code.store(result.buffer(), result.offset({batch, query, head, i}),
               loop::cast(DType::F32, normalised(sums[i], total)));
  });
}

Value fused_attention(FusedAttention settings, Values inputs) { return add_node(settings, std::move(inputs)); }

void add_fused_attention_op(OpTable& table) { add_ops<FusedAttention>(table); }

}  // namespace ferrule::ops
