#include <algorithm>
#include <unordered_set>

#include "graph/rewrite.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/activation.h"
#include "ops/nn/attention.h"
#include "ops/nn/conv.h"
#include "ops/nn/norm.h"
#include "ops/nn/pool.h"
#include "ops/nn/resize.h"
#include "ops/nn/softmax.h"
#include "ops/reduction.h"
#include "ops/window.h"
#include "passes/builtin.h"
#include "passes/half.h"

namespace ferrule::passes {
namespace {

using namespace ops;

template <typename... Definitions>
bool is_any(const Node& node) {
  return (... || (node.op.as<Definitions>() != nullptr));
}

/// Whether a small change in the inputs makes a small change in the result. Other nodes, such as a comparison or a
/// floor, must see the rounded values that the model has.
bool is_continuous(const Node& node) {
  using enum loop::Operation;
  if (const auto* elementwise = node.op.as<Elementwise>()) {
    const loop::Operation function = elementwise->function;
    const bool tests_for_nan = function == NotEqual && node.inputs[0] == node.inputs[1];
    const bool jumps = is_comparison(function) || function == Floor || function == Ceil || function == Trunc ||
                       function == Round || function == TruncMod;
    return tests_for_nan || !jumps;
  }
  return is_any<Gelu, HardSigmoid, HardSwish, Swish, Mish, Softmax, LogSoftmax, BatchNorm, LayerNorm, RmsNorm,
                GroupNorm, LocalResponseNorm, AveragePool, LpPool, MaxPool, Resize, Reduce, ReduceWindow>(node);
}

/// Widens a node and rounds its result again, for the readers that need that. The others take it unrounded.
class Carrier {
 public:
  Values operator()(const Node& node) {
    if (std::ranges::any_of(node.inputs, is_half)) {
      // Written out, a convolution has its casts next to the product, where the weights can stay narrow.
      if (is_any<Conv, ConvTranspose>(node)) return node.op.decompose(node.inputs);
      if (should_widen(node)) return widen(node);
    }
    if (std::ranges::any_of(node.inputs, [&](Value input) { return follows_product(input); })) {
      for (const Value output : node.outputs) after_products_.insert(output.id());
    }
    return is_any<Reduce>(node) ? reduce_unrounded(node) : Values();
  }

 private:
  bool follows_product(Value value) const { return after_products_.contains(value.id()); }

  bool should_widen(const Node& node) const {
    const auto follows = [&](Value input) { return is_half(input) && follows_product(input); };
    const auto was_wide = [&](Value input) { return follows(input) && made_by<Cast>(input) != nullptr; };
    if (is_any<MatMul, Convolve, Attention>(node)) return true;
    // Moving elements gains nothing in float32, unless they are float32 already.
    if (is_any<Identity, Reshape, Transpose, Slice, Broadcast, Pad, Gather>(node)) return was_wide(node.inputs[0]);
    if (is_any<Concat>(node)) return std::ranges::all_of(node.inputs, was_wide);
    return is_continuous(node) && std::ranges::any_of(node.inputs, follows);
  }

  /// A mean arrives already widened, so that its sum cannot overflow.
  Values reduce_unrounded(const Node& node) {
    const Value x = node.inputs[0];
    const bool widens_rounding =
        x.dtype() == DType::F32 && made_by<Cast>(x) && roundings_.contains(x.producer()->inputs[0].id());
    if (!widens_rounding) return {};
    const Values outputs = x.builder().add(node.op, {x.producer()->inputs[0].producer()->inputs[0]});
    after_products_.insert(outputs.front().id());
    return outputs;
  }

  Values widen(const Node& node) {
    Values inputs = node.inputs;
    for (Value& input : inputs) {
      if (is_half(input))
        input = roundings_.contains(input.id()) ? input.producer()->inputs[0] : cast(input, DType::F32);
    }
    Values outputs = inputs.front().builder().add(node.op, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      after_products_.insert(outputs[i].id());
      if (outputs[i].dtype() == node.outputs[i].dtype()) continue;
      outputs[i] = cast(outputs[i], node.outputs[i].dtype());
      roundings_.insert(outputs[i].id());
    }
    return outputs;
  }

  std::unordered_set<int> after_products_;
  std::unordered_set<int> roundings_;  // The casts that this pass added, and so may pass over. The model's own stay.
};

}  // namespace

Program carry_float32(const Program& program) { return has_half(program) ? rewrite(program, Carrier()) : program; }

}  // namespace ferrule::passes
