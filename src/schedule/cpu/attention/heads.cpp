#include "schedule/cpu/attention/heads.h"

#include <algorithm>

#include "schedule/cpu/generators.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using ops::FusedAttention;
using ops::PackedAttention;

const PackedAttention* packed_attention_in(const KernelWriter& kernel) {
  return kernel.stage.root().op.as<PackedAttention>();
}

const FusedAttention* fused_attention_in(const KernelWriter& kernel) {
  const FusedAttention* packed = packed_attention_in(kernel);
  return packed != nullptr ? packed : kernel.stage.root().op.as<FusedAttention>();
}

FusedAttention::Inputs<Operand> attention_inputs(KernelWriter& kernel) {
  const std::vector<Operand> all = kernel.operands(kernel.stage.root());
  const PackedAttention* packed = packed_attention_in(kernel);
  return packed != nullptr ? packed->named<Operand>(all) : fused_attention_in(kernel)->named<Operand>(all);
}

void write_fused_attention(KernelWriter& kernel) {
  const AttentionHeads heads(kernel);
  // An encoder's attention is a small share of its time on a short text, so it does without a second way.
  const bool is_encoder = heads.group == 1 && loop::same(heads.query_count, heads.key_count) &&
                          loop::estimate(heads.query_count) >= kernel.lanes();
  if (heads.packed != nullptr || is_encoder) return write_for_many_queries(kernel, heads);
  // A tile that is half empty takes about as long as its queries do one by one.
  const int64_t few = std::max<int64_t>(rows_in_query_tile(kernel) / 2 / heads.group, 1);
  kernel.code.when(
      loop::simplify(heads.query_count <= few), [&] { write_for_few_queries(kernel, heads, few); },
      [&] { write_for_many_queries(kernel, heads); });
}

}  // namespace

AttentionHeads::AttentionHeads(KernelWriter& kernel)
    : Inputs(attention_inputs(kernel)),
      op(*fused_attention_in(kernel)),
      packed(packed_attention_in(kernel)),
      batch_size(packed != nullptr ? begins.dim(0) : kernel.result.dim(0)),
      query_count(packed != nullptr ? begins.dim(1) : kernel.result.dim(1)),
      key_count(packed != nullptr ? query_count : keys.dim(2)),
      shared_heads(*keys.dim(1).integer()),
      group(*queries.dim(1).integer() / shared_heads),
      key_features(*keys.dim(3).integer()),
      value_features(*values.dim(3).integer()) {}

Expr features_of(const Operand& operand, Index row, const Lanes& features) {
  const Expr feature = row.emplace_back(loop::index_variable("feature", operand.dim(-1)));
  return vectorise(operand(row), {{}, feature, features});
}

void prefetch_features(loop::Builder& code, const Operand& operand, Index row, int cache_level) {
  constexpr int64_t line_bytes = 64;
  const Expr feature = row.emplace_back(loop::index_variable("feature", operand.dim(-1)));
  Expr load = operand(row);
  while (load.operation() == loop::Operation::Cast) load = Expr(load.operand(0));
  if (load.operation() != loop::Operation::Load || !reads_along(load, feature)) return;
  for (int64_t first = 0; first < *operand.dim(-1).integer(); first += line_bytes / bytes_of(load.dtype())) {
    code.prefetch({load.operand(0), load.dtype()}, value_at(load.operand(1), {{feature, first}}), cache_level);
  }
}

const Generator fused_attention_generator{
    "attention", [](const KernelWriter& kernel) { return fused_attention_in(kernel) != nullptr; },
    write_fused_attention};

}  // namespace ferrule::cpu
