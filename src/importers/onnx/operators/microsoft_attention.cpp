#include <optional>

#include "importers/onnx/operators/building_blocks.h"
#include "importers/onnx/operators/quantization.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/attention.h"
#include "ops/nn/common.h"
#include "ops/nn/norm.h"
#include "ops/require.h"

/// The attention operators that ONNX Runtime's optimisers and model builder write.
namespace ferrule::onnx {
namespace {

using namespace ops;

/// Each is [batch, heads, positions, features].
struct Projections {
  Value queries;
  Value keys;
  Value values;
};

/// The rows of a table of cosines or sines for some positions, which are [batch, positions].
Value angles_at(Value table, Value positions, const Dim& pairs) {
  require_rank(table, 2, "the cosines and sines");
  return gather(slice_axis(table, 1, 0, pairs), check_indices(positions, table.dim(0)), 0);
}

/// Turns the first input by the angles that `look_up` takes from a table, for heads `x` with so many pairs.
Value rotate_by_tables(const NodeContext& node, FunctionRef<Value(Value table, Value x, const Dim& pairs)> look_up) {
  refuse_if(node.flag("is_packed_batching"), "packed batching");
  const Value input = node.input(0);
  const int64_t features = node.integer("rotary_embedding_dim", 0);
  const int64_t heads = node.integer("num_heads", 0);
  const Dim pairs = features > 0 ? Dim(features / 2) : node.input(2).dim(-1);
  const Value x =
      input.rank() == 3 ? split_heads(input, heads > 0 ? Dim(heads) : loop::floor_div(input.dim(2), 2 * pairs)) : input;
  const Value cosines = look_up(node.input(2), x, pairs);
  const Value y = rotate_pairs(x, cosines, look_up(node.input(3), x, pairs), node.flag("interleaved"));
  return input.rank() == 3 ? merge_heads(y) : y;
}

Value convert_cached_rotary_embedding(const NodeContext& node) {
  return rotate_by_tables(node, [&](Value table, Value x, const Dim& pairs) {
    // A lone position is that of the first token.
    Value positions = node.input(1);
    if (positions.rank() < 2) positions = reshape(positions, {1, 1}) + iota(node.graph(), x.dim(2));
    return angles_at(table, positions, pairs);
  });
}

/// A token has a position in time, in height and in width, and each of those turns some of the pairs.
Value convert_multimodal_rotary_embedding(const NodeContext& node) {
  const Axes sections = node.integers("mrope_section");
  if (sections.size() != 3) throw model_error("`mrope_section` has {} entries, not 3", sections.size());
  return rotate_by_tables(node, [&](Value table, Value x, const Dim& pairs) {
    const Value positions = with_shape(node.input(1), {3, x.dim(0), x.dim(2)}, "the positions");
    const Value pair = iota(node.graph(), pairs);
    const auto section = [&](int axis) { return static_cast<double>(sections[axis]); };
    Value angles = angles_at(table, entry(positions, 0, 0), pairs);
    for (const int axis : {1, 2}) {
      const Value is_turned = node.flag("mrope_layout")
                                  ? equal(floor_mod(pair, scalar_like(pair, 3)), axis) & (pair / 3 < section(axis))
                                  : pair >= section(0) + (axis == 2 ? section(1) : 0);
      angles = select(is_turned, angles_at(table, entry(positions, 0, axis), pairs), angles);
    }
    return angles * node.real("scale", 1);
  });
}

/// The rotary embedding of GPT-NeoX, whose angles come from no table. The first token is at position `first`.
Value rotated_as_neox(const NodeContext& node, Value x, const Dim& first) {
  constexpr double base = 10000;
  const int64_t features = node.integer("rotary_embedding_dim", 0);
  const Value pair = cast(iota(node.graph(), loop::floor_div(features > 0 ? features : x.dim(3), 2)), DType::F32);
  const Value positions = cast(iota(node.graph(), x.dim(2)) + size_value(node.graph(), first), DType::F32);
  const Value angles = unsqueeze(positions, {0, 2}) / pow(base, pair / size_like(pair, pair.dim(0)));
  return rotate_pairs(x, cast(cos(angles), x.dtype()), cast(sin(angles), x.dtype()), /*interleaved=*/false);
}

/// Which keys a padding mask keeps. A vector holds where each batch entry's keys end, and may go on to where they
/// start.
Value kept_keys(Value mask, const Dim& batch, Value key_positions) {
  refuse_if(mask.rank() > 3, "a mask of four axes");
  if (mask.rank() > 1) return unsqueeze(mask, mask.rank() == 2 ? Axes{1, 2} : Axes{1}) > 0;

  const Value before_end = key_positions < AttentionBias::per_batch(slice_axis(mask, 0, 0, batch));
  if (loop::same(mask.dim(0), batch)) return before_end;
  const Value zero_extended = pad(mask, {0}, {batch}, scalar_like(mask, 0));
  const Value starts = select(equal(size_like(mask, mask.dim(0)), size_like(mask, 2 * batch)),
                              slice_axis(zero_extended, 0, batch, batch), 0);
  return before_end & (key_positions >= AttentionBias::per_batch(starts));
}

/// What Attention and MultiHeadAttention share. `past` counts the keys that come from a cache.
Value masked_bias(const NodeContext& node, const Projections& heads, Value mask, Value given, const Dim& past) {
  AttentionBias bias(heads.queries, heads.keys);
  bias.add(given);
  if (mask)
    bias.allow(kept_keys(mask, heads.queries.dim(0), bias.key_positions()), node.real("mask_filter_value", -1e4));
  if (!node.flag("unidirectional")) return bias.total();

  // A lone query sees every key. With several queries and more new keys than those, ONNX Runtime lines the first query
  // up with the first key and the last with the last, and follows no rule for the others.
  const Dim& queries = heads.queries.dim(2);
  const Dim fresh = heads.keys.dim(2) - past;
  bias.allow_band(size_value(node.graph(), past + loop::max(fresh - queries, 0)), -1, 0);
  return require(bias.total(), queries <= 1 || fresh <= queries,
                 "`unidirectional` has no agreed meaning for {} queries and {} new keys; pass the earlier keys as the "
                 "past, or use an attention bias",
                 {queries, fresh});
}

/// What follows the projection, whose result holds the queries, keys and values side by side.
Values attend_to_self(const NodeContext& node, Value packed, Value mask, Value past, Value given_bias) {
  refuse_if(node.flag("past_present_share_buffer"), "a shared cache buffer");
  Shape widths = to_shape(node.integers("qkv_hidden_sizes"));
  if (widths.empty()) widths.assign(3, loop::floor_div(packed.dim(-1), 3));
  if (widths.size() != 3) throw model_error("`qkv_hidden_sizes` has {} entries, not 3", widths.size());

  const auto part = [&](const Dim& start, const Dim& width) {
    return split_heads(slice_axis(packed, 2, start, width), node.integer("num_heads"));
  };
  Projections heads{part(0, widths[0]), part(widths[0], widths[1]), part(widths[0] + widths[1], widths[2])};
  const Dim cached = past ? past.dim(3) : 0;
  if (node.flag("do_rotary")) {
    heads.queries = rotated_as_neox(node, heads.queries, cached);
    heads.keys = rotated_as_neox(node, heads.keys, cached);
  }
  if (past) {
    heads.keys = concat({entry(past, 0, 0), heads.keys}, 2);
    heads.values = concat({entry(past, 0, 1), heads.values}, 2);
  }
  const Value bias = masked_bias(node, heads, mask, given_bias, cached);
  const Value y = merge_heads(attention({node.real("scale", 0)}, heads.queries, heads.keys, heads.values, bias));
  if (!node.has_output(1)) return {y};
  return {y, concat({unsqueeze(heads.keys, {0}), unsqueeze(heads.values, {0})}, 0)};
}

Values convert_bert_attention(const NodeContext& node) {
  const Value packed = contract("bsi,io->bso", node.input(0), node.input(1), node.optional_input(2));
  return attend_to_self(node, packed, node.optional_input(3), node.optional_input(4), node.optional_input(5));
}

Values convert_quantized_attention(const NodeContext& node) {
  require_rank(node.input(0), 3, "the input");
  require_rank(node.input(1), 2, "the weights");
  const Value packed = float_product({node.input(0), node.input(3), node.optional_input(6)},
                                     {node.input(1), node.input(4), node.optional_input(7)}, node.input(2));
  return attend_to_self(node, packed, node.optional_input(5), node.optional_input(8), {});
}

/// The inputs of MultiHeadAttention from any of their layouts, with their bias.
Projections multi_head_inputs(const NodeContext& node) {
  const Value bias = node.optional_input(3);
  Dim bias_start = 0;
  const auto biased_heads = [&](Value x) {
    if (bias) x = x + slice_axis(bias, 0, bias_start, x.dim(2));
    bias_start = bias_start + x.dim(2);
    return split_heads(x, node.integer("num_heads"));
  };
  const auto unpacked = [&](Value packed, int64_t part) {
    return biased_heads(merge_trailing_axes(entry(packed, 3, part), 2));
  };

  const Value first = node.input(0);
  if (first.rank() == 5) return {unpacked(first, 0), unpacked(first, 1), unpacked(first, 2)};
  const Value queries = biased_heads(first);
  const Value second = node.input(1);
  if (second.rank() == 5) return {queries, unpacked(second, 0), unpacked(second, 1)};
  // Keys and values that are split into heads come from a cache, and have their bias already.
  if (second.rank() == 4) return {queries, second, node.input(2)};
  return {queries, biased_heads(second), biased_heads(node.input(2))};
}

Values convert_multi_head_attention(const NodeContext& node) {
  refuse_if(node.optional_input(8) || node.optional_input(9), "a shared cache buffer");
  Projections heads = multi_head_inputs(node);
  const Value past = node.optional_input(6);
  if (past) {
    heads.keys = concat({past, heads.keys}, 2);
    heads.values = concat({node.input(7), heads.values}, 2);
  }
  const Value bias = masked_bias(node, heads, node.optional_input(4), node.optional_input(5), past ? past.dim(2) : 0);
  const Attention settings{node.real("scale", 0)};
  const Value y = merge_heads(attention(settings, heads.queries, heads.keys, heads.values, bias));
  if (!node.has_output(3)) return {y, heads.keys, heads.values};
  const Value scores = Attention::biased(settings.scores(heads.queries, heads.keys), bias);
  return {y, heads.keys, heads.values, cast(scores, y.dtype())};
}

/// Where the queries of a GroupQueryAttention lie among the keys.
struct Positions {
  Dim total;      ///< The number of keys that the longest batch entry has, the cached ones included.
  Value lengths;  ///< That number for each entry.
  Value first;    ///< The position of each entry's first query.
};

/// What the queries and the new keys are rotated by, as [batch, queries].
Value rotary_positions(const NodeContext& node, const Positions& positions) {
  const Dim& batch = node.input(0).dim(0);
  const Dim& count = node.input(0).dim(1);
  const Value steps = iota(node.graph(), count);
  Value given = node.optional_input(9);
  if (!given) return unsqueeze(positions.first, {1}) + steps;

  require_rank(given, 2, "the positions");
  const Dim is_first_prompt = positions.total == count;
  given = require(given, given.dim(1) == count || batch == 1 || is_first_prompt,
                  "each batch entry has {} positions for {} queries", {given.dim(1), count});
  given = slice_axis(cast(given, DType::I64), 1, 0, count);
  // In a first prompt, ONNX Runtime reads one position and counts on from it in every batch entry.
  const Value start = slice(given, {0, 0}, {1, 1}, {1, 1});
  return select(from_contents(node.graph(), DType::Bool, {is_first_prompt}, {}), start + steps, given);
}

/// The inputs of GroupQueryAttention, normalised and rotated.
Projections grouped_inputs(const NodeContext& node, const Positions& positions) {
  const int64_t query_heads = node.integer("num_heads");
  const int64_t key_heads = node.integer("kv_num_heads");
  Projections heads;
  if (const Value keys = node.optional_input(1)) {
    heads = {split_heads(node.input(0), query_heads), split_heads(keys, key_heads),
             split_heads(node.input(2), key_heads)};
  } else {
    const Value all = split_heads(node.input(0), Dim(query_heads) + 2 * Dim(key_heads));
    heads = {slice_axis(all, 1, 0, query_heads), slice_axis(all, 1, query_heads, key_heads),
             slice_axis(all, 1, Dim(query_heads) + key_heads, key_heads)};
  }
  if (node.optional_input(14)) {
    const double epsilon = node.real("qk_norm_epsilon", 1e-6F);
    heads.queries = rms_norm({-1, node.real("q_norm_epsilon", epsilon)}, heads.queries, node.input(14));
    heads.keys = rms_norm({-1, node.real("k_norm_epsilon", epsilon)}, heads.keys, node.input(15));
  }
  if (!node.flag("do_rotary")) return heads;

  const Value rows = rotary_positions(node, positions);
  const Value cosines = angles_at(node.input(7), rows, node.input(7).dim(-1));
  const Value sines = angles_at(node.input(8), rows, node.input(7).dim(-1));
  const auto rotated = [&](Value x) {
    return rotate_pairs(x, slice_axis(cosines, 1, 0, x.dim(2)), slice_axis(sines, 1, 0, x.dim(2)),
                        node.flag("rotary_interleaved"));
  };
  return {rotated(heads.queries), rotated(heads.keys), heads.values};
}

/// A cache that has, for each batch entry, the rows of `past` that are in use, then `fresh`, then zeros. There is a
/// fresh row for each of the `queries`, or none at all in a layer that reads the cache of another.
Value updated_cache(Value past, Value fresh, const Positions& positions, const Dim& queries) {
  const Dim count = fresh.dim(2);
  const Dim cached = past ? past.dim(2) : Dim(int64_t{0});
  fresh = require(fresh, count == queries || count == 0, "there are {} new keys or values for {} queries",
                  {count, queries});
  fresh = require(fresh, positions.total <= cached + count, "the total length is {}, with {} cached and {} new keys",
                  {positions.total, cached, count});
  const Value kept = loop::same(count, queries)
                         ? positions.first
                         : select(size_like(positions.first, count) > 0, positions.first, positions.lengths);
  return extend_cache(past ? past : slice_axis(fresh, 2, 0, 0), fresh, kept, loop::max(cached, positions.total));
}

/// A cache of fixed capacity that holds at least the latest window of positions, from its first row on. When it is full
/// it drops at once all those that the next query cannot see.
class WindowedCache {
 public:
  WindowedCache(const NodeContext& node, const Positions& positions, const Dim& new_keys)
      : capacity_(node.input(3).dim(2)), window_(node.integer("local_window_size", -1)) {
    if (window_ < 1) throw model_error("`sliding_window_cache` needs a positive `local_window_size`");
    const Value lengths = require(positions.lengths, capacity_ >= window_,
                                  "the cache has room for {} positions, and the window has {}", {capacity_, window_});
    dropped_before_ = dropped_of(select(size_like(lengths, new_keys) > 0, positions.first, lengths));
    dropped_now_ = dropped_of(lengths) - dropped_before_;
    rows_ = {capacity_ + new_keys, lengths - dropped_before_, positions.first - dropped_before_};
  }

  /// The positions as rows of the cache, while it has room for the new keys as well.
  const Positions& rows() const { return rows_; }
  /// The columns for those rows, of a bias that has one for every position.
  Value bias_for_rows(Value bias) const { return from_row(bias, 3, dropped_before_, rows_.total); }
  /// What the next step is given of those rows.
  Value kept(Value cache) const { return from_row(cache, 2, dropped_now_, capacity_); }

 private:
  Value dropped_of(Value length) const {
    const Value at_once = size_like(length, capacity_ - window_ + 1);
    return max(length - size_like(length, window_), 0) / at_once * at_once;
  }

  static Value from_row(Value x, int64_t axis, Value first, const Dim& count) {
    require_rank(x, 4, "the bias");
    Shape shape = x.shape();
    shape[0] = first.dim(0);
    x = broadcast(x, shape);
    shape[axis] = count;
    const Value rows = AttentionBias::per_batch(first) + along_axis(iota(x.builder(), count), axis, 4);
    return gather_elements(x, broadcast(rows, shape), axis);
  }

  Dim capacity_;
  int64_t window_;
  Value dropped_before_;
  Value dropped_now_;
  Positions rows_;
};

Value grouped_bias(const NodeContext& node, const Projections& heads, const Positions& positions, Value given) {
  AttentionBias bias(heads.queries, heads.keys);
  if (given) {
    bias.add(pad(given, Shape(4, 0), {0, 0, 0, heads.keys.dim(2) - given.dim(3)}, scalar_like(given, 0)));
  }
  bias.allow_before(AttentionBias::per_batch(positions.lengths));
  // The window counts the query's own position.
  const int64_t window = node.integer("local_window_size", -1);
  bias.allow_band(positions.first, window > 0 ? window - 1 : -1, node.flag("causal", true) ? 0 : -1);
  return bias.total();
}

/// The window of a query in a prompt's padding may hold no key. Its result is zeros, since the NaN of an empty softmax
/// would spread to the real tokens in the next layer. `y` is [batch, queries, features].
Value without_empty_windows(Value y, const Positions& positions, int64_t window) {
  if (window < 0) return y;
  const Value own = unsqueeze(positions.first, {1}) + iota(y.builder(), y.dim(1));
  const Value last_key = min(own, unsqueeze(positions.lengths, {1}) - 1);
  return select(unsqueeze(own - last_key < size_like(own, window), {2}), y, 0);
}

/// `last_keys` is the position of each batch entry's last key, which must be one of the `total`.
Value checked_lengths(Value last_keys, const Dim& total) {
  last_keys = cast(last_keys, DType::I64);
  // A negative index would count from the end, so it is moved out of range.
  return check_indices(select(last_keys < 0, last_keys - size_like(last_keys, total), last_keys), total) + 1;
}

Values convert_group_query_attention(const NodeContext& node) {
  refuse_if(node.optional_input(12) || node.optional_input(13), "a quantised cache");
  refuse_if(static_cast<bool>(node.optional_input(16)), "`query_seqlens`");
  refuse_if(node.has_output(3), "the output of scores");

  const Dim& fresh = node.input(0).dim(1);
  const Dim total = node.size(node.input(6), {1, loop::max_size});
  const Value lengths = checked_lengths(reshape(node.input(5), {node.input(0).dim(0)}), total);
  // In a first prompt, the entries that are shorter than the longest are padded at their end.
  const Value first = max(lengths - size_like(lengths, fresh), 0);
  const Positions positions{total, lengths, first};

  Projections heads = grouped_inputs(node, positions);
  std::optional<WindowedCache> windowed;
  if (node.flag("sliding_window_cache")) windowed.emplace(node, positions, heads.keys.dim(2));
  const Positions& rows = windowed ? windowed->rows() : positions;
  const Value keys = updated_cache(node.optional_input(3), heads.keys, rows, fresh);
  const Value values = updated_cache(node.optional_input(4), heads.values, rows, fresh);
  // A cache that is allocated once, for the longest text, is mostly rows that no query may see.
  heads.keys = slice_axis(keys, 2, 0, rows.total);
  heads.values = slice_axis(values, 2, 0, rows.total);

  const Attention settings{node.real("scale", 0), node.real("softcap", 0)};
  const Value given = node.optional_input(10);
  const Value bias = grouped_bias(node, heads, rows, given && windowed ? windowed->bias_for_rows(given) : given);
  Value sinks = node.optional_input(11);
  if (!sinks && node.integer("smooth_softmax", 0) == 1) sinks = broadcast(scalar_like(bias, 0), {heads.queries.dim(1)});
  Value y = sinks ? sink_attention(settings, heads.queries, heads.keys, heads.values, bias, sinks)
                  : attention(settings, heads.queries, heads.keys, heads.values, bias);
  y = without_empty_windows(merge_heads(y), positions, node.integer("local_window_size", -1));
  if (windowed) return {y, windowed->kept(keys), windowed->kept(values)};
  return {y, keys, values};
}

}  // namespace

void add_microsoft_attention_converters(ConverterTable& table) {
  const char* const microsoft = "com.microsoft";
  table.add(microsoft, "Attention", 1, convert_bert_attention);
  table.add(microsoft, "GroupQueryAttention", 1, convert_group_query_attention);
  table.add(microsoft, "MRotaryEmbedding", 1, convert_multimodal_rotary_embedding);
  table.add(microsoft, "MultiHeadAttention", 1, convert_multi_head_attention);
  table.add(microsoft, "QAttention", 1, convert_quantized_attention);
  table.add(microsoft, "RotaryEmbedding", 1, convert_cached_rotary_embedding);
}

}  // namespace ferrule::onnx
