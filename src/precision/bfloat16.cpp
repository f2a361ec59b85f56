#include "precision/bfloat16.h"

#include <unordered_set>

#include "base/half_bits.h"
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/sources.h"
#include "os/pages.h"
#include "passes/passes.h"
#include "passes/product_operands.h"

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

}  // namespace

bool has_bfloat16_kernel(const Node& node) {
  if (!is_product(node) || node.output().dtype() != DType::F32) return false;
  if (is_any<MatMul>(node)) return MatrixProduct::of(node).has_value();
  // The instructions take the summed axis in pairs.
  return !node.output().dim(-1).is(1) && fixed_sizes(node.inputs[1].shape()) && !node.inputs[1].dim(1).is(1);
}

Program multiply_in_bfloat16(const Program& program, const Products& chosen) {
  const std::unordered_set<const Node*> is_chosen(chosen.begin(), chosen.end());
  const auto round_factors = [&](GraphBuilder& graph, const Node& node, Values inputs) -> Values {
    if (!is_chosen.contains(&node)) return {};
    for (const size_t factor : {0, 1}) inputs[factor] = cast(rounded(inputs[factor]), DType::F32);
    return add_product_like(graph, node, std::move(inputs), FactorTypes{DType::BF16, DType::BF16});
  };
  // Layers that read one value share its cast.
  return passes::merge_common_subexpressions(translate(program, round_factors));
}

}  // namespace ferrule::precision
