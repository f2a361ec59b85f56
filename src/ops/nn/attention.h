#pragma once

#include <limits>

#include "graph/builder.h"
#include "ops/elementwise.h"

/// Scaled dot-product attention. Queries, keys and values are [batch, heads, positions, features]. With fewer key heads
/// than query heads, neighbouring query heads share one.
namespace ferrule::ops {

/// A bias below this hides its key. No score makes up for so much, and the sum rounds to the bias.
inline constexpr double hiding_bias = -1e30;

/// softmax(capped(scale * q k') + bias) v. The bias broadcasts to [batch, heads, queries, keys]. A query whose bias is
/// -infinity throughout gives NaN.
struct Attention {
  static constexpr std::string_view name = "attention";
  double scale = 0;  ///< 0 stands for 1 / sqrt(features).
  double cap = 0;    ///< If positive, a score s becomes cap * tanh(s / cap).
  static constexpr auto fields = std::tuple{field("scale", &Attention::scale), field("cap", &Attention::cap)};

  Value decompose(Value queries, Value keys, Value values, Value bias = {}) const;

  // Its steps, for the variants that change or expose one. They work in float32 at least.
  Value scores(Value queries, Value keys) const;
  Value capped(Value scores) const;
  static Value biased(Value scores, Value bias);
  static Value mix(Value probabilities, Value values);
};

Value attention(Attention settings, Value queries, Value keys, Value values, Value bias = {});

/// An attention in which each head has one more score, its sink, which takes a share of the softmax and has no value.
struct SinkAttention : Attention {
  static constexpr std::string_view name = "sink_attention";

  Value decompose(Value queries, Value keys, Value values, Value bias, Value sinks) const;
};

Value sink_attention(Attention settings, Value queries, Value keys, Value values, Value bias, Value sinks);

/// A cache of `length` positions. Each batch entry has as many of the past's as `kept` says, then the fresh ones, and
/// then zeros.
struct ExtendCache {
  static constexpr std::string_view name = "extend_cache";
  Dim length;
  static constexpr auto fields = std::tuple{field("length", &ExtendCache::length)};

  Value decompose(Value past, Value fresh, Value kept) const;
};

Value extend_cache(Value past, Value fresh, Value kept, const Dim& length);

/// From [batch, positions, heads * features], and back.
Value split_heads(Value x, const Dim& heads);
Value merge_heads(Value x);

/// Collects masks and other terms into the bias of an attention.
class AttentionBias {
 public:
  AttentionBias(Value queries, Value keys);

  /// A false value if there were no terms.
  Value total() const { return total_; }
  /// Does nothing for a false value.
  void add(Value term);
  void allow(Value condition, double penalty = -std::numeric_limits<double>::infinity());
  /// Lets a query see only the keys before `end`, or from `begin` on. These are int64, and broadcast to [batch, 1,
  /// queries, 1]. The pass fuse-attention knows their terms, and its kernel skips the other keys.
  void allow_before(Value end) { allow(key_positions() < end); }
  void allow_from(Value begin) { allow(begin <= key_positions()); }
  /// Lets each query see the keys from `back` positions before its own to `ahead` after it; a negative one is no limit.
  /// The first query is at the position `first`: an integer, or one for each batch entry.
  void allow_band(Value first, int64_t back, int64_t ahead);

  /// 0, 1, ... for the keys.
  Value key_positions() const;
  /// A scalar or a vector of integers, as int64 that broadcasts along the batch axis.
  static Value per_batch(Value integers);

 private:
  Value queries_;
  Value keys_;
  Value total_;
};

/// Turns pairs of the leading features of x by angles whose cosines and sines are [batch, positions, pairs], where the
/// batch may be 1. A pair is two neighbours if `interleaved`, and otherwise one feature from each half.
Value rotate_pairs(Value x, Value cosines, Value sines, bool interleaved);

}  // namespace ferrule::ops
