#pragma once

#include "ops/nn/fused_attention.h"

/// A padded batch [batch, length] whose kept tokens are packed, in order, into one sequence. A token's number is its
/// row-major position in the batch, and its slot is its position in that sequence.
namespace ferrule::ops {

/// For each token, how many are kept before it, and then the total: int64 [batch * length + 1]. Both inputs are bool
/// [batch, length]. The tokens of `wanted` are kept, and so is the whole of a row in which one of them `needs_row`. If
/// that is none at all then every token is kept, so that there is always a slot to read.
struct TokenSlots {
  static constexpr std::string_view name = "token_slots";
  static constexpr auto fields = std::tuple{};

  TensorType infer(Inference& inference, const TensorType& wanted, const TensorType& needs_row) const;
  void emit(ProcedureWriter& writer, const Stored& result, const Operand& wanted, const Operand& needs_row) const;
};

Value token_slots(Value wanted, Value needs_row);

/// A self-attention of sequences of variable length, in which a query sees only the kept tokens of its own.
///
/// The inputs are those of `fused_attention`, and then those of `Packing`. The queries, keys, values and result are
/// packed, with a batch of 1. The spans and the bias are as they were for the padded batch.
struct PackedAttention : FusedAttention {
  static constexpr std::string_view name = "packed_attention";

  template <typename T>
  struct Packing {
    T tokens;     ///< [slots]: the number of the token in each.
    T slots;      ///< As `token_slots` gives them.
    T is_biased;  ///< [batch]: false promises that the bias is 0 among the kept tokens, and spares reading it.
  };
  template <typename T>
  Inputs<T> named(std::span<const T> all) const {
    return FusedAttention::named(all.first(all.size() - packing_inputs));
  }
  template <typename T>
  static Packing<T> packing(std::span<const T> all) {
    const std::span last = all.last(packing_inputs);
    return {last[0], last[1], last[2]};
  }

  TensorType infer(Inference& inference, std::span<const TensorType> all) const;
  void emit(ProcedureWriter& writer, const Stored& result, std::span<const Operand> all) const;

  /// One row of the padded batch.
  struct Sequence {
    loop::Expr first_slot;
    loop::Expr end_slot;
    loop::Expr is_biased;
    Inputs<Operand> inputs;  ///< All are indexed by slots, and give slots, as for a batch of 1.
  };
  Sequence sequence(loop::Builder& code, std::span<const Operand> all, const loop::Expr& row) const;

 private:
  static constexpr size_t packing_inputs = 3;
};

Value packed_attention(const FusedAttention& settings, Values inputs, const PackedAttention::Packing<Value>& packing);

}  // namespace ferrule::ops
