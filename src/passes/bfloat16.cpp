#include "passes/bfloat16.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/half_bits.h"
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/matmul.h"
#include "ops/reduction.h"
#include "ops/sources.h"
#include "ops/window.h"
#include "os/pages.h"
#include "passes/builtin.h"
#include "passes/product_operands.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// Follows the results of matmuls that have no weights through the work on their rows.
class AttentionFinder {
 public:
  void visit(const Node& node) {
    if (node.op.as<MatMul>() != nullptr) return visit_matmul(node);
    const auto* reduce = node.op.as<Reduce>();
    if (!reduce && !node.op.as<Elementwise>() && !node.op.as<Cast>() && !node.op.as<Broadcast>()) return;
    for (const Value input : node.inputs) {
      const auto found = scores_.find(input.id());
      if (found == scores_.end()) continue;
      const Scores source = found->second;
      Scores& scores = scores_.emplace(node.output().id(), source).first->second;
      scores.are_normalised |= source.are_normalised || reduce != nullptr;
    }
  }

  bool has(const Node* product) const { return products_.contains(product); }

 private:
  struct Scores {
    const Node* product;
    bool are_normalised = false;
  };

  void visit_matmul(const Node& node) {
    if (stored_weights(node.inputs[1])) return;
    const auto found = scores_.find(node.inputs[0].id());
    if (found != scores_.end() && found->second.are_normalised) {
      products_.insert({found->second.product, &node});
    } else {
      scores_.emplace(node.output().id(), Scores{&node});
    }
  }

  std::unordered_map<int, Scores> scores_;
  std::unordered_set<const Node*> products_;
};

bool has_bfloat16_kernel(const Node& node) {
  const auto* matmul = node.op.as<MatMul>();
  const auto* convolve = node.op.as<Convolve>();
  if (matmul == nullptr && convolve == nullptr) return false;
  const Value y = node.output();
  if (y.dtype() != DType::F32 || y.rank() == 0 || y.dim(-1).is(1)) return false;
  // The instructions take the summed axis in pairs.
  if (convolve != nullptr) return fixed_sizes(node.inputs[1].shape()) && !node.inputs[1].dim(1).is(1);
  const Subscripts letters = Subscripts::parse(matmul->equation);
  const char column = letters.result.back();
  return !letters.contracted().empty() && has_letter(letters.lhs, column) != has_letter(letters.rhs, column);
}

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

}  // namespace

Products bfloat16_candidates(const Program& program) {
  Products products;
  AttentionFinder attention;
  for_each_node(program.body(), [&](const Node& node) {
    attention.visit(node);
    if (has_bfloat16_kernel(node)) products.push_back(&node);
  });
  std::erase_if(products, [&](const Node* product) { return attention.has(product); });
  return products;
}

Program multiply_in_bfloat16(const Program& program, const Products& chosen) {
  const std::unordered_set<const Node*> is_chosen(chosen.begin(), chosen.end());
  const auto round_factors = [&](GraphBuilder& graph, const Node& node, Values inputs) -> Values {
    if (!is_chosen.contains(&node)) return {};
    for (const size_t factor : {0, 1}) inputs[factor] = cast(rounded(inputs[factor]), DType::F32);
    return graph.add_like(node, std::move(inputs));
  };
  // Layers that read one value share its cast.
  return merge_common_subexpressions(translate(program, round_factors));
}

}  // namespace ferrule::passes
