#include "schedule/fusion/policy.h"

#include <algorithm>

#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/packed_matmul.h"
#include "ops/products.h"
#include "schedule/cuda/generators.h"

namespace ferrule::cuda {
namespace {

class GpuFusion : public FusionPolicy {
 public:
  /// A reshaped value times one number, as PyTorch exports an attention's queries, costs less than a launch.
  bool is_worth_repeating(const Node& node) const override {
    if (!ops::match_function(loop::Operation::Mul, node.output())) return false;
    const Value repeated = match<ops::Broadcast>(node.inputs[1])[0];
    return made_by<ops::Reshape>(node.inputs[0]) && product((repeated ? repeated : node.inputs[1]).shape()).is(1);
  }

  /// A function that needs the C library would take a product to the host with it.
  bool must_stay_out_of(const Node& node, const Stage& stage) const override {
    const auto multiplies = [](const Node& any) { return ops::is_product(any) || is_any<ops::PackedMatMul>(any); };
    const auto needs_host = [](const Node* any) {
      const auto* elementwise = any->op.as<ops::Elementwise>();
      return elementwise != nullptr && needs_c_library(elementwise->function, any->output().dtype());
    };
    if (multiplies(node)) return std::ranges::any_of(stage.nodes, needs_host);
    return stage.anchor != nullptr && multiplies(*stage.anchor) && needs_host(&node);
  }
};

}  // namespace

std::unique_ptr<FusionPolicy> fusion_policy() { return std::make_unique<GpuFusion>(); }

}  // namespace ferrule::cuda
