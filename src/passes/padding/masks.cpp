#include "passes/padding/masks.h"

#include <algorithm>
#include <limits>

#include "graph/define_op.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/nn/packed_attention.h"
#include "ops/non_zero.h"
#include "ops/reduction.h"

namespace ferrule::passes {
namespace {

using namespace ops;
using loop::Operation;

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();
/// Features up to this size, as normalised ones are, do not give scores that outweigh `padding_bias`.
constexpr double largest_tame_feature = 16;
/// Nor do these outweigh `hiding_bias`, or overflow on the way to a score.
constexpr double largest_feature = 1e10;

/// With no node for axes that have one element.
Value reduced(Operation combine, Value x, Axes axes) {
  std::erase_if(axes, [&](int64_t axis) { return x.dim(axis).is(1); });
  return reduce(combine, x, axes);
}

/// [rows, positions]: the greatest magnitude among each token's elements.
Value largest_by_token(Value x, const TokenLayout& layout) {
  const Value rows = layout.tokens_first(abs(cast(layout.fitted(x), DType::F32)));
  return reshape(reduced(Operation::Max, rows, axes_from(2, rows.rank())), {rows.dim(0), rows.dim(1)});
}

/// Whether a bound on the keys is one size for every query.
bool is_everywhere(Value bound, const Dim& size) {
  while (match<Broadcast>(bound) || match<Reshape>(bound)) bound = bound.producer()->inputs[0];
  return bound.contents() && bound.contents()->size() == 1 &&
         loop::same(bound.contents()->front(), loop::simplify(size));
}

class TokenChooser {
 public:
  TokenChooser(GraphBuilder& graph, const PaddingPlan& plan, Padding padding, CopyAhead copy_of)
      : graph_(graph), plan_(plan), padding_(padding), copy_of_(copy_of), shape_{plan.rows, plan.length} {}

  KeptTokens choose() {
    graph_.set_origin(plan_.attentions.back()->origin);
    hidden_below_ = limit_of_hidden_keys();
    KeptTokens kept;
    Value wanted = scalar(graph_, DType::Bool, 0);
    Value needs_row = kept.is_real = wanted;
    for (const Node* attention : with_distinct_masks()) {
      const Sight sight = sight_of(*attention);
      kept.is_real = kept.is_real | ~(sight.of_keys < padding_bias);
      wanted = wanted | ~(sight.of_keys < hidden_below_);
      needs_row = needs_row | is_blind(sight);
      // Such a query's softmax is NaN, which a weight of 0 passes on.
      if (padding_ == Padding::Auto && !attention->op.as<FusedAttention>()->zeroes_blind) {
        wanted = wanted | ~(abs(sight.of_queries) < -minus_infinity);
      }
    }
    for (const PartialReader& reader : plan_.readers) wanted = wanted | needed_by(reader);

    kept.is_real = broadcast(kept.is_real, shape_);
    kept.slots = token_slots(broadcast(wanted, shape_), broadcast(needs_row, shape_));
    const Dim all = product(shape_);
    const Value is_kept = slice_axis(kept.slots, 0, 0, all) < slice_axis(kept.slots, 0, 1, all);
    const Dim count = graph_.new_symbol("tokens", {0, std::min(all->bounds.max, loop::max_size)}, loop::estimate(all));
    graph_.add(Op::of(ReadSizes{{count}}), {slice_axis(kept.slots, 0, all, 1)});
    kept.tokens = reshape(non_zero(is_kept, count), {count});
    kept.is_kept = reshape(is_kept, shape_);
    // The nodes of layers that share a mask are merged later.
    for (const Node* attention : plan_.attentions)
      kept.is_biased.emplace(attention, is_biased(*attention, kept.is_kept));
    return kept;
  }

 private:
  /// The greatest bias that each key is given, and that each query gives in its worst head: [rows, positions].
  struct Sight {
    Value of_keys;
    Value of_queries;
  };

  std::vector<const Node*> with_distinct_masks() const {
    std::vector<const Node*> distinct;
    for (const Node* attention : plan_.attentions) {
      const auto has_its_mask = [&](const Node* other) {
        return same(other->op, attention->op) &&
               std::ranges::equal(std::span(other->inputs).subspan(3), std::span(attention->inputs).subspan(3));
      };
      if (std::ranges::none_of(distinct, has_its_mask)) distinct.push_back(attention);
    }
    return distinct;
  }

  /// For each row. A finite bias only hides a key from scores that are small beside it, and none hides NaN.
  Value limit_of_hidden_keys() {
    const Value usual = scalar(graph_, DType::F32, padding_bias);
    Value largest;
    for (const auto& [features, layout] : plan_.features) {
      const Value own = reduce_max(largest_by_token(copy_of_(features), layout), {1});
      largest = largest ? max(largest, own) : own;
    }
    if (!largest) return usual;
    return select(largest <= largest_tame_feature, usual,
                  select(largest <= largest_feature, scalar_like(usual, hiding_bias), minus_infinity));
  }

  /// With four axes, and not yet broadcast.
  Value bias_of(const Node& attention) {
    const std::optional<Value> given = attention.op.as<FusedAttention>()->named<Value>(attention.inputs).bias;
    Value bias = given ? copy_of_(*given) : scalar(graph_, DType::F32, 0);
    while (const auto repeat = match<Broadcast>(bias)) bias = repeat[0];
    return unsqueeze(bias, all_axes(4 - bias.rank()));
  }

  Sight sight_of(const Node& attention) {
    const auto x = attention.op.as<FusedAttention>()->named<Value>(attention.inputs);
    const Value keys = iota(graph_, plan_.length);
    const auto for_scores = [&](Value bound) { return unsqueeze(copy_of_(bound), {1, 3}); };
    Value bias = bias_of(attention);
    if (!is_everywhere(x.begins, 0)) bias = select(for_scores(x.begins) <= keys, bias, minus_infinity);
    if (!is_everywhere(x.ends, plan_.length)) bias = select(keys < for_scores(x.ends), bias, minus_infinity);
    return {squeeze(reduced(Operation::Max, bias, {1, 2}), {1, 2}),
            squeeze(reduced(Operation::Min, reduced(Operation::Max, bias, {3}), {1}), {1, 3})};
  }

  /// A query that is shown no key attends to the hidden ones alike, and so needs them all.
  Value is_blind(const Sight& sight) const { return sight.of_queries < hidden_below_ * 0.1; }

  Value is_biased(const Node& attention, Value is_kept) {
    const Value bias = select(unsqueeze(is_kept, {1, 2}), abs(bias_of(attention)), 0);
    Value by_query = reduced(Operation::Max, bias, {3});
    if (!by_query.dim(2).is(1)) by_query = select(unsqueeze(is_kept, {1, 3}), by_query, 0);
    return reshape(not_equal(reduced(Operation::Max, by_query, {1, 2}), 0), {plan_.rows});
  }

  Value needed_by(const PartialReader& reader) {
    using enum PartialReader::Kind;
    if (reader.kind == Slice) return in_slice(*reader.node->op.as<ops::Slice>(), reader.layout.position->axis);
    if (reader.kind == Gather) return at_indices(*reader.node, reader.layout);
    if (reader.kind == Attention) {
      const Sight sight = sight_of(*reader.node);
      return ~(sight.of_keys < hidden_below_) | (reduced(Operation::Max, cast(is_blind(sight), DType::F32), {1}) > 0);
    }
    const Value mask = copy_of_(reader.mask);
    const Value is_needed = reader.kind == Zero ? ~mask : mask.dtype() == DType::Bool ? mask : not_equal(mask, 0);
    return largest_by_token(is_needed, reader.layout) > 0;
  }

  Value in_slice(const Slice& op, int64_t axis) {
    const Dim& first = op.starts[axis];
    const Dim last = first + (op.sizes[axis] - 1) * op.steps[axis];
    const Value position = iota(graph_, plan_.length);
    return (position >= size_value(graph_, loop::min(first, last))) &
           (position <= size_value(graph_, loop::max(first, last)));
  }

  /// Runs the gather on the tokens' numbers.
  Value at_indices(const Node& node, const TokenLayout& layout) {
    const Shape& shape = node.inputs[0].shape();
    const Dim all = product(shape_);
    Value numbers = layout.spread(reshape(iota(graph_, all), shape_), shape);
    if (is_any<GatherElements>(node)) numbers = broadcast(numbers, shape);
    const Value indices = copy_of_(node.inputs[1]);
    const Origin origin = graph_.origin();
    graph_.set_origin(node.origin);
    const Value picked = merge_trailing_axes(graph_.add(node.op, {numbers, indices}).front(), 0);
    graph_.set_origin(origin);
    const auto filled = [&](double value, const Dim& size) {
      return broadcast(scalar(graph_, DType::Bool, value), {size});
    };
    return reshape(scatter(filled(0, all), picked, filled(1, picked.dim(0)), 0), shape_);
  }

  GraphBuilder& graph_;
  const PaddingPlan& plan_;
  const Padding padding_;
  const CopyAhead copy_of_;
  const Shape shape_;
  Value hidden_below_;
};

}  // namespace

KeptTokens choose_tokens(GraphBuilder& graph, const PaddingPlan& plan, Padding padding, CopyAhead copy_of) {
  return TokenChooser(graph, plan, padding, copy_of).choose();
}

}  // namespace ferrule::passes
