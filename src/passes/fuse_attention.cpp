#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/lone_number.h"
#include "ops/nn/attention.h"
#include "ops/nn/common.h"
#include "ops/nn/fused_attention.h"
#include "ops/nn/softmax.h"
#include "ops/nn/written_out_attention.h"
#include "ops/reduction.h"
#include "passes/padding/masks.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;
using loop::Operation;

/// Whether a value that broadcasts to the scores is the same along their axis `axis`, counted from the end.
bool is_alike_along(Value x, int64_t axis) { return x.rank() < -axis || x.dim(axis).is(1); }

/// A bias, taken apart into the keys that each query sees and what is added to their scores. Each may be absent.
struct Mask {
  Value begins;
  Value ends;
  Value rest;

  /// Takes the terms of AttentionBias::allow_from and allow_before out of a sum, and returns what is left.
  Value take_spans(Value bias, const Dim& keys) {
    if (const auto sum = match_function(Operation::Add, bias)) {
      const Value left = take_spans(sum[0], keys);
      const Value right = take_spans(sum[1], keys);
      if (left == sum[0] && right == sum[1]) return bias;
      return left && right ? left + right : left ? left : right;
    }
    const auto choice = match_function(Operation::Select, bias);
    if (!choice || lone_number_in(choice[1]) != 0.0 ||
        lone_number_in(choice[2]) != -std::numeric_limits<double>::infinity()) {
      return bias;
    }
    const auto bounds_keys = [&](Value positions, Value bound) {
      return match<Iota>(positions) && loop::same(positions.dim(0), keys) && is_alike_along(bound, -1) &&
             is_alike_along(bound, -3);
    };
    if (const auto before = match_function(Operation::Less, choice[0]); bounds_keys(before[0], before[1])) {
      ends = ends ? min(ends, before[1]) : before[1];
    } else if (const auto from = match_function(Operation::LessEqual, choice[0]); bounds_keys(from[1], from[0])) {
      begins = begins ? max(begins, from[0]) : from[0];
    } else {
      return bias;
    }
    return {};
  }

  /// Exporters compute a mask in many ways, but once for all layers. So it is cheap to look at its values.
  void find_spans(const Dim& keys) {
    if (begins || ends || !rest || !is_alike_along(rest, -3) || is_alike_along(rest, -1)) return;
    Shape shape = rest.shape();
    shape.back() = keys;
    const Value bias = broadcast(rest, shape);
    const Value is_hidden = bias < reduce_max(bias, {-1}) + hiding_bias;
    const Value position = iota(bias.builder(), keys);
    begins = reduce_min(select(is_hidden, size_like(position, keys), position), {-1});
    ends = reduce_max(select(is_hidden, 0, position + 1), {-1});
  }
};

/// Keys or values as they were before each head was repeated for the queries that share it.
Value before_repeating(Value x) {
  if (const auto conversion = match<Cast>(x)) return cast(before_repeating(conversion[0]), x.dtype());
  const auto merged = match<Reshape>(x);
  const auto repeated = match<Broadcast>(merged[0]);
  const auto split = match<Reshape>(repeated[0]);
  if (!split || merged[0].rank() != 5 || split[0].rank() != 4) return x;
  const Shape& own = split[0].shape();
  const Dim& group = merged[0].dim(2);
  const bool is_repeat = same(repeated[0].shape(), {own[0], own[1], Dim(int64_t{1}), own[2], own[3]}) &&
                         same(merged[0].shape(), {own[0], own[1], group, own[2], own[3]}) &&
                         same(x.shape(), simplified({own[0], own[1] * group, own[2], own[3]}));
  return is_repeat ? split[0] : x;
}

/// Which attentions are fused.
enum class Fusing : uint8_t {
  ForCpu,
  ForGpu,
  ForPacking,  ///< Each one that has a mask is fused, and the mask stays as it is.
};

struct AttentionParts {
  FusedAttention settings;
  Value queries;
  Value keys;
  Value values;
  Mask mask;
  Value sinks;

  void share_repeated_heads() {
    const Value shared_keys = before_repeating(keys);
    const Value shared_values = before_repeating(values);
    if (loop::same(shared_keys.dim(1), shared_values.dim(1)))
      std::tie(keys, values) = std::pair(shared_keys, shared_values);
  }

  bool can_be_fused(Fusing purpose) const {
    return FusedAttention::takes(queries.type(), keys.type(), values.type()) &&
           (purpose != Fusing::ForGpu || FusedAttention::fits_gpu(keys.type(), values.type()));
  }

  /// Whether every query may see all the keys of its own head, as in an encoder.
  bool is_plain_self_attention() const {
    return !mask.begins && !mask.ends && !sinks && loop::same(queries.dim(1), keys.dim(1)) &&
           loop::same(queries.dim(2), keys.dim(2));
  }

  /// On a CPU the alternative is a chain of three stages. It packs the keys and values, which pays for wide heads, and
  /// it needs no whole vectors of queries.
  bool gains(Fusing purpose) const {
    constexpr int64_t most_features = 64;
    constexpr int64_t fewest_queries = 16;
    if (purpose == Fusing::ForGpu || !is_plain_self_attention()) return true;
    return std::max(*keys.dim(3).integer(), *values.dim(3).integer()) <= most_features &&
           loop::estimate(queries.dim(2)) >= fewest_queries;
  }

  /// The search for spans takes several kernels. A mask that is the same for all queries seldom repays them on a GPU
  /// or in an encoder.
  bool searches_mask(Fusing purpose) const {
    const bool varies = mask.rest && !is_alike_along(mask.rest, -2);
    return purpose != Fusing::ForPacking && (varies || (purpose == Fusing::ForCpu && !is_plain_self_attention()));
  }

  /// Layers share what is made of a mask, so only the attention itself stands for the `replaced` nodes.
  Value fused(Fusing purpose, std::span<const Node* const> replaced = {}) {
    const Shape scores{queries.dim(0), queries.dim(1), queries.dim(2), keys.dim(2)};
    if (searches_mask(purpose)) mask.find_spans(scores[3]);
    const auto for_each_query = [&](Value bound, const Dim& otherwise) {
      if (!bound) bound = size_value(queries.builder(), otherwise);
      return squeeze(broadcast(bound, {scores[0], 1, scores[2], 1}), {1, 3});
    };
    Values inputs{queries, keys, values, for_each_query(mask.begins, 0), for_each_query(mask.ends, scores[3])};
    settings.has_sinks = static_cast<bool>(sinks);
    if (sinks) inputs.push_back(broadcast(cast(sinks, DType::F32), {scores[1]}));
    if (mask.rest) inputs.push_back(broadcast(mask.rest, scores));
    for (const Node* node : replaced) queries.builder().absorb_origin(*node);
    return transpose(fused_attention(settings, std::move(inputs)), {0, 2, 1, 3});
  }
};

Value fuse_composite(const Node& node, const Attention& op, Fusing purpose) {
  AttentionParts parts{{op.scale, op.cap}, node.inputs[0], node.inputs[1], node.inputs[2]};
  parts.share_repeated_heads();
  if (!parts.can_be_fused(purpose)) return {};
  if (op.scale == 0) parts.settings.scale = 1 / std::sqrt(static_cast<double>(*parts.keys.dim(3).integer()));
  if (node.inputs.size() > 3) {
    parts.mask.rest = parts.mask.take_spans(cast(node.inputs[3], DType::F32), parts.keys.dim(2));
  }
  if (node.inputs.size() > 4) parts.sinks = node.inputs[4];
  const bool is_wanted = purpose == Fusing::ForPacking ? node.inputs.size() > 3 : parts.gains(purpose);
  return is_wanted ? parts.fused(purpose) : Value();
}

/// The inverse of turning keys into columns, with no node where an exporter's own transpose undoes it.
Value as_rows(Value columns) {
  const Axes swap{0, 1, 3, 2};
  if (const auto conversion = match<Cast>(columns)) return cast(as_rows(conversion[0]), columns.dtype());
  const auto turned = match<Transpose>(columns);
  return turned ? transpose(turned[0], permuted(turned->permutation, swap)) : transpose(columns, swap);
}

/// The bias, which may be absent, that also does the work of `mask`.
Value with_mask(Value bias, const WrittenOutAttention::Mask& mask) {
  const Value term = cast(mask.term, DType::F32);
  if (!mask.condition) return bias ? bias + term : term;
  const Term kept = bias ? Term(bias) : Term(0.0);
  return mask.hides_if ? select(mask.condition, term, kept) : select(mask.condition, kept, term);
}

Value fuse_written_out(const Node& mix, Fusing purpose) {
  const auto found = WrittenOutAttention::until(
      mix, [](Value x) { return can_absorb(x); }, purpose == Fusing::ForPacking ? padding_bias : hiding_bias);
  const auto is_float32 = [](const auto& mask) { return accumulator_for(mask.term.dtype()) == DType::F32; };
  if (!found || !std::ranges::all_of(found->masks, is_float32)) return {};
  const Value keys = found->has_transposed_keys ? as_rows(found->keys) : found->keys;
  AttentionParts parts{{.scale = found->scale, .cap = found->cap, .zeroes_blind = found->zeroes_blind_queries},
                       found->queries,
                       keys,
                       found->values};
  parts.share_repeated_heads();
  if (!parts.can_be_fused(purpose) || !loop::same(found->weights_shape[1], parts.queries.dim(1))) return {};
  if (purpose == Fusing::ForPacking ? found->masks.empty() : !parts.gains(purpose) && !found->rounds) return {};
  for (const WrittenOutAttention::Mask& mask : found->masks) {
    if (!mask.condition || mask.fill < hiding_bias) continue;
    // A fill such as -1e9 is told from the rest of the bias only if that is 0.
    if (found->masks.size() > 1) return {};
    parts.settings.replaces_below = mask.fill / 2;
  }

  // A size that is only known at run time may be 1, and then a bias broadcasts it.
  const Shape& shape = found->weights_shape;
  parts.queries = broadcast(parts.queries, {shape[0], shape[1], shape[2], parts.queries.dim(3)});
  parts.keys = broadcast(parts.keys, {shape[0], parts.keys.dim(1), parts.values.dim(2), parts.keys.dim(3)});
  for (const WrittenOutAttention::Mask& mask : found->masks) parts.mask.rest = with_mask(parts.mask.rest, mask);
  return parts.fused(purpose, found->nodes);
}

template <Fusing purpose>
Value fuse_any_attention(Value y) {
  const Node& node = *y.producer();
  if (const auto* op = node.op.as<Attention>()) return fuse_composite(node, *op, purpose);
  if (const auto* op = node.op.as<SinkAttention>()) return fuse_composite(node, *op, purpose);
  return fuse_written_out(node, purpose);
}

}  // namespace

Program fuse_attention(const Program& program, const Target& target) {
  const bool has_any =
      has_node(program.body(), [](const Node& node) { return is_any<Attention, SinkAttention, Softmax>(node); });
  if (!has_any || (has_gpu(target) && !has_tf32(target))) return program;
  const ValueRule rule = has_gpu(target) ? fuse_any_attention<Fusing::ForGpu> : fuse_any_attention<Fusing::ForCpu>;
  return rewrite(program, first_of({rule}));
}

Program fuse_masked_attention(const Program& program) {
  return rewrite(program, first_of({fuse_any_attention<Fusing::ForPacking>}));
}

}  // namespace ferrule::passes
