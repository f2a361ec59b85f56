#pragma once

#include "graph/rewrite.h"
#include "passes/padding/plan.h"

namespace ferrule::passes {

/// A bias below this marks its key as padding. Exporters write -10000 at the least, and a model may add to that.
inline constexpr double padding_bias = -9000;

/// The tokens that a run computes. They are worked out from the values of the masks, however those were made, so any
/// mask is right: one that hides nothing merely keeps every token.
struct KeptTokens {
  Value is_real;  ///< [rows, length]: whether an attention's mask shows the token to some query.
  Value is_kept;  ///< [rows, length]: those, and the padded ones on which something depends after all.
  Value slots;    ///< As `token_slots` gives them.
  Value tokens;   ///< The number of the token in each slot.
  /// For each of the plan's attentions, [rows]: whether it has a bias among the kept tokens.
  std::unordered_map<const Node*, Value> is_biased;
};

KeptTokens choose_tokens(GraphBuilder& graph, const PaddingPlan& plan, Padding padding, CopyAhead copy_of);

}  // namespace ferrule::passes
