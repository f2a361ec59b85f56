#include "precision/bfloat16.h"

#include <algorithm>
#include <unordered_map>

#include "base/half_bits.h"
#include "graph/define_op.h"
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/nn/packed_attention.h"
#include "ops/sources.h"
#include "ops/window.h"
#include "os/pages.h"
#include "passes/passes.h"
#include "passes/product_operands.h"
#include "schedule/cpu/window_input.h"
#include "schedule/fusion/fusion.h"
#include "schedule/kernel/kernel.h"

namespace ferrule::precision {
namespace {

using namespace ops;
using passes::stored_weights;

Tensor rounded_weights(const Tensor& weights) {
  if (weights.dtype() == DType::BF16) return weights;
  const Tensor rounded = Tensor::allocate(DType::BF16, weights.shape());
  auto* __restrict to = rounded.mutable_data<uint16_t>();
  const int64_t count = weights.size();
  if (weights.dtype() == DType::F16) {
    for (int64_t i = 0; i < count; ++i) to[i] = to_bfloat16_bits(from_float16_bits(weights.get<uint16_t>(i)));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = to_bfloat16_bits(weights.get<float>(i));
  }
  release_pages(weights);
  return rounded;
}

/// The cast goes as early as it can, where it joins the kernel that computes the numbers and halves what that stores.
Value rounded(Value x) {
  const Tensor weights = stored_weights(x);
  // Floats of one byte stay as small as they are.
  if (weights && bytes_of(weights.dtype()) > 1) return constant(x.builder(), rounded_weights(weights));
  if (const auto widened = match<Cast>(x); widened && widened[0].dtype() == DType::BF16) return widened[0];
  if (const auto reshaped = match<Reshape>(x)) return reshape(cast(reshaped[0], DType::BF16), x.shape());
  if (const auto joined = match<Concat>(x); joined && can_absorb(x)) {
    Values parts = joined.node->inputs;
    for (Value& part : parts) part = cast(part, DType::BF16);
    return concat(parts, joined->axis);
  }
  return cast(x, DType::BF16);
}

template <typename Attention>
Values allowing_bfloat16(GraphBuilder& graph, const Node& node, Values inputs) {
  Attention settings = *node.op.as<Attention>();
  settings.allows_bfloat16 = true;
  return graph.add_like({.op = Op::of(settings),
                         .inputs = node.inputs,
                         .requirements = node.requirements,
                         .output_storage = node.output_storage},
                        std::move(inputs));
}

bool has_bfloat16_kernel(const Node& node) {
  if (is_any<FusedAttention, PackedAttention>(node)) return true;
  if (!is_product(node) || node.output().dtype() != DType::F32) return false;
  if (is_any<MatMul>(node)) return MatrixProduct::of(node).has_value();
  if (node.output().dim(-1).is(1) || !fixed_sizes(node.inputs[1].shape())) return false;
  // The instructions take the summed axis in pairs.
  if (!rounds_only_its_input(node)) return !node.inputs[1].dim(1).is(1);
  // An input that stays in memory as float32 anyway would have to be copied.
  const Value x = node.inputs[0];
  return x.uses() == 1 && x.producer() != nullptr && is_any<Elementwise, Convolve>(*x.producer());
}

std::unordered_map<const Node*, Candidate> products_in_chains(const Program& program) {
  std::unordered_map<const Node*, Candidate> products;
  const auto add_attentions = [&](const Region& region) {
    for (const Group& group : fuse(region, Target(), {})) {
      if (!group.is_attention()) continue;
      const Node* first = group.stages.front().anchor;
      for (const Node* node : {first, group.stages.back().anchor}) products[node] = {node, first, origin_of(group)};
    }
  };
  add_attentions(program.body());
  for_each_node(program.body(), [&](const Node& node) { std::ranges::for_each(node.regions, add_attentions); });
  return products;
}

}  // namespace

std::vector<Candidate> bfloat16_candidates(const Program& program) {
  const auto in_chains = products_in_chains(program);
  std::vector<Candidate> candidates;
  for_each_node(program.body(), [&](const Node& node) {
    if (!has_bfloat16_kernel(node)) return;
    const auto found = in_chains.find(&node);
    candidates.push_back(found != in_chains.end() ? found->second : Candidate{&node, nullptr, node.origin});
  });
  return candidates;
}

bool rounds_only_its_input(const Node& node) {
  const auto* convolve = node.op.as<Convolve>();
  return convolve != nullptr && cpu::is_depthwise(*convolve, node.inputs[1]);
}

Program multiply_in_bfloat16(const Program& program, std::span<const Candidate> chosen) {
  std::unordered_map<const Node*, const Candidate*> by_node;
  for (const Candidate& candidate : chosen) by_node[candidate.node] = &candidate;
  const auto round_factors = [&](GraphBuilder& graph, const Node& node, Values inputs) -> Values {
    if (!by_node.contains(&node)) return {};
    if (is_any<FusedAttention>(node)) return allowing_bfloat16<FusedAttention>(graph, node, std::move(inputs));
    if (is_any<PackedAttention>(node)) return allowing_bfloat16<PackedAttention>(graph, node, std::move(inputs));
    if (by_node.at(&node)->chain_start != nullptr)
      return add_product_like(graph, node, std::move(inputs), bfloat16_name);
    inputs[0] = cast(rounded(inputs[0]), DType::F32);
    if (rounds_only_its_input(node)) return graph.add_like(node, std::move(inputs));
    inputs[1] = cast(rounded(inputs[1]), DType::F32);
    return add_product_like(graph, node, std::move(inputs), FactorTypes{DType::BF16, DType::BF16});
  };
  // Layers that read one value share its cast.
  return passes::merge_common_subexpressions(translate(program, round_factors));
}

}  // namespace ferrule::precision
