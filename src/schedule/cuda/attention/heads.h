#pragma once

#include "ops/nn/fused_attention.h"
#include "schedule/cuda/sums.h"
#include "schedule/cuda/tensor_cores.h"

/// The kernel of `fused_attention`. A row is a query of one head, and the rows that share keys lie together.
namespace ferrule::cuda {

/// A node's operands, and how its work is cut up.
struct AttentionHeads : ops::FusedAttention::Inputs<Operand> {
  static constexpr int64_t threads = 128;
  static constexpr int64_t thread_rows = 2;
  static constexpr int64_t block_rows = threads / loop::group_members * thread_rows;

  explicit AttentionHeads(KernelWriter& kernel);

  /// The blocks along the batch, the shared heads and the rows.
  Shape grid() const;

  const ops::FusedAttention& op;
  const Arithmetic arithmetic;
  const int64_t group;  ///< The query heads that share each head of keys.
  const Dim rows;
  // The features, with zeros up to a whole read of a warp.
  const int64_t key_width;
  const int64_t value_width;
  /// The keys that a block takes in one turn.
  const int64_t turn_keys;
};

/// What the blocks leave in a run that cuts the keys into parts, by part, batch, query and head.
struct PartialAttention {
  Stored sums;  ///< And by feature.
  Stored largest;
  Stored total;
};

/// One launch, with a block for each part of the keys of each tile of rows. With one part it writes the result.
void write_attention_tiles(KernelWriter& kernel, const AttentionHeads& heads, const Dim& parts,
                           const PartialAttention& partial);

/// Takes the keys or values of one head to shared memory, those of a turn at a time and by way of registers.
class HeadSlab {
 public:
  /// `head` has the place in the batch, and the head. In shared memory a key takes `pitch` elements.
  HeadSlab(loop::Builder& code, const AttentionHeads& heads, const Operand& operand, Index head, int64_t width,
           int64_t pitch, const loop::Expr& thread);

  /// Starts to load the keys from `first` on. Those from `end` on are zeros, since a cache may hold anything there.
  void fetch(const loop::Expr& first, const loop::Expr& end) const;
  void publish(const loop::Expr& stage) const;
  /// `count` neighbouring features of a key of the turn.
  std::vector<loop::Expr> read(const loop::Expr& stage, const loop::Expr& key, const loop::Expr& feature,
                               int count) const;

 private:
  /// One of those that this thread moves.
  struct Vector {
    loop::Expr is_own;
    loop::Expr key;
    loop::Expr place;  ///< Among the vectors of its key.
    std::vector<loop::Expr> held;
  };

  loop::Expr offset_of(const loop::Expr& stage, const loop::Expr& key, const loop::Expr& feature) const;

  loop::Builder& code_;
  const AttentionHeads& heads_;
  const Operand& operand_;
  const Index head_;
  const int64_t pitch_;
  const loop::Buffer shared_;
  std::vector<Vector> vectors_;
};

/// The features in one vector of a query, key or value, whose other indices are `row`. They are zeros past the last
/// feature, and unless `is_wanted`.
std::vector<loop::Expr> load_features(loop::Builder& code, const Operand& operand, Index row, const loop::Expr& vector,
                                      const loop::Expr& is_wanted);

}  // namespace ferrule::cuda
