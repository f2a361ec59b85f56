#pragma once

#include "loop/maths/elementary.h"
#include "ops/nn/packed_attention.h"
#include "schedule/cpu/vectorise.h"
#include "schedule/kernel/kernel_writer.h"

/// The kernel of `fused_attention` and `packed_attention`. Keys and values are read where they lie, once for all the
/// heads that share them.
namespace ferrule::cpu {

/// A node's operands and sizes.
struct AttentionHeads : ops::FusedAttention::Inputs<Operand> {
  explicit AttentionHeads(KernelWriter& kernel);

  const ops::FusedAttention& op;
  /// The same operator if its tokens are packed. The three sizes are then those of the padded batch.
  const ops::PackedAttention* const packed;
  const Dim batch_size;
  const Dim query_count;
  const Dim key_count;
  const int64_t shared_heads;
  const int64_t group;  ///< The query heads that share each.
  const int64_t key_features;
  const int64_t value_features;
};

/// With a query in each lane, as a prompt needs.
void write_for_many_queries(KernelWriter& kernel, const AttentionHeads& heads);
/// The rows, each a query of one head, that this takes at once.
int64_t rows_in_query_tile(const KernelWriter& kernel);

/// With a feature in each lane, as decoding needs. The queries are at most `most_queries`.
void write_for_few_queries(KernelWriter& kernel, const AttentionHeads& heads, int64_t most_queries);

/// Some neighbouring features of one query, key or value, whose other indices are `row`.
loop::Expr features_of(const Operand& operand, Index row, const Lanes& features);
/// Asks for all the features of one.
void prefetch_features(loop::Builder& code, const Operand& operand, Index row, int cache_level);

/// The weight of a score that is so far below the largest.
inline loop::Expr weight_of(const loop::Expr& excess) { return loop::float32::exp_of_non_positive(excess); }
/// One instruction, as it passes over a NaN. That still reaches the total, through its own exponential.
inline loop::Expr larger_of(const loop::Expr& score, const loop::Expr& largest) {
  return loop::select(score > largest, score, largest);
}

}  // namespace ferrule::cpu
