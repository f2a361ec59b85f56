#include <algorithm>

#include "graph/match.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/nn/packed_attention.h"
#include "ops/nn/softmax.h"
#include "ops/nn/written_out_attention.h"
#include "ops/reduction.h"
#include "ops/require.h"
#include "passes/padding/masks.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// Carries out a plan.
class TokenPacker {
 public:
  TokenPacker(const PaddingPlan& plan, Padding padding) : plan_(plan), padding_(padding) {}

  Program packed(const Program& program) {
    const auto output = [&](const std::string& name, Value y) {
      const auto layout = plan_.zeroed_outputs.find(name);
      return layout == plan_.zeroed_outputs.end() ? y : select(layout->second.spread(kept_.is_real, y.shape()), y, 0);
    };
    return change_ports(
        program, {.output = output},
        [&](GraphBuilder& graph, const Node& node, const Values& inputs) { return translated(graph, node, inputs); },
        [&](GraphBuilder& graph, CopyAhead copy_of) { kept_ = choose_tokens(graph, plan_, padding_, copy_of); });
  }

 private:
  Values translated(GraphBuilder& graph, const Node& node, const Values& inputs) {
    if (plan_.ranges.contains(&node)) return graph.add(node.op, {packed_.at(node.inputs[0].producer())});
    const auto planned = plan_.packed.find(&node);
    if (planned == plan_.packed.end()) return {};
    const TokenLayout& layout = planned->second;
    // The padded node is dropped unless the plan has a reader for it.
    const Value padded = graph.add_like(node, inputs).front();
    keep_requirements(*padded.producer());
    const Value y = packed_[&node] =
        is_any<FusedAttention>(node) ? attention_of_tokens(node, inputs) : by_token(graph, node, inputs, layout);
    return {plan_.unpacked.contains(&node) ? unpack(y, layout, padded.shape()) : padded};
  }

  Value attention_of_tokens(const Node& node, Values inputs) const {
    for (size_t i = 0; i < 3; ++i) inputs[i] = operand(node.inputs[i], inputs[i], layout_along(inputs[i], 2));
    return packed_attention(*node.op.as<FusedAttention>(), std::move(inputs),
                            {kept_.tokens, kept_.slots, kept_.is_biased.at(&node)});
  }

  Value by_token(GraphBuilder& graph, const Node& node, Values inputs, const TokenLayout& layout) const {
    const std::vector<TokenLayout> layouts = *input_layouts(node, layout);
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = operand(node.inputs[i], inputs[i], layouts[i]);
    return add_resized(graph, node, std::move(inputs), layout.resized(node.output().shape(), 1, kept_.tokens.dim(0)));
  }

  Value operand(Value original, Value padded, const TokenLayout& layout) const {
    if (!layout.position) return padded;
    const auto known = packed_.find(original.producer());
    return known != packed_.end() ? known->second : pack(layout.fitted(padded), layout);
  }

  Value pack(Value x, const TokenLayout& layout) const {
    const Value by_token = layout.tokens_first(x);
    Shape merged = by_token.shape();
    merged[1] = merged[0] * merged[1];
    merged[0] = 1;
    Value indices = kept_.tokens;
    if (const bool lacks_rows = !layout.batch && !plan_.rows.is(1); lacks_rows || !layout.has_positions()) {
      const Value length = size_like(indices, plan_.length);
      indices = lacks_rows ? indices - indices / length * length : indices / length;
    }
    return layout.restored(gather(reshape(by_token, merged), indices, 1), x.shape());
  }

  Value unpack(Value y, const TokenLayout& layout, const Shape& shape) const {
    const Value slots = reshape(slice_axis(kept_.slots, 0, 0, plan_.rows * plan_.length), {plan_.rows, plan_.length});
    const Value by_token = gather(layout.slots_first(y, shape, kept_.tokens.dim(0)), slots, 0);
    return select(layout.spread(kept_.is_kept, shape), layout.restored(by_token, shape), 0);
  }

  const PaddingPlan& plan_;
  const Padding padding_;
  KeptTokens kept_;
  std::unordered_map<const Node*, Value> packed_;
};

/// A quick test, which spares most models the rest.
bool may_be_masked_self_attention(const Node& node) {
  if (is_any<FusedAttention, Attention, SinkAttention>(node)) {
    return node.inputs.size() > 3 && loop::same(node.inputs[0].dim(2), node.inputs[1].dim(2));
  }
  const auto found = WrittenOutAttention::until(node, [](Value x) { return x.uses() == 1; }, padding_bias);
  return found && !found->masks.empty() && loop::same(found->weights_shape[2], found->weights_shape[3]);
}

}  // namespace

Program skip_padding(const Program& program, const Target& target, Padding padding, PaddingOutcome& outcome) {
  outcome = {.reason = has_gpu(target) ? "tokens are only packed on a CPU" : std::string(no_padding_mask)};
  const auto is_attention = [](const Node& node) {
    return is_any<Softmax, Attention, SinkAttention, FusedAttention>(node);
  };
  if (has_gpu(target)) return program;
  // The plain pipeline owes the same zeros, and has not yet looked for a softmax that is written out.
  Program result = padding == Padding::Skip ? raise_softmax(program) : program;
  if (!has_node(result.body(), is_attention)) return program;
  // These passes run later anyway. Here they leave one mask for all the layers, and only primitives to reason about.
  result = remove_identities(result);
  if (!has_node(result.body(), [](const Node& node) { return may_be_masked_self_attention(node); })) return program;
  result = merge_common_subexpressions(simplify_algebra(remove_identities(decompose(fuse_masked_attention(result)))));
  // A slice cannot be moved across the packing. With one layer, moving it first would leave nothing to pack.
  if (Program sliced = hoist_slices(result); std::holds_alternative<PaddingPlan>(plan_padding(sliced, padding))) {
    result = std::move(sliced);
  }
  // Each round packs one encoder, of which a model may have several.
  for (;;) {
    const std::variant<PaddingPlan, std::string> plan = plan_padding(result, padding);
    if (const auto* reason = std::get_if<std::string>(&plan)) {
      if (outcome.is_skipped) return result;
      outcome.reason = *reason;
      return program;
    }
    result = TokenPacker(std::get<PaddingPlan>(plan), padding).packed(result);
    outcome = {.is_skipped = true};
  }
}

}  // namespace ferrule::passes
