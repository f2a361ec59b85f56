#include <algorithm>
#include <limits>
#include <unordered_set>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/activation.h"
#include "ops/nn/attention.h"
#include "ops/nn/conv.h"
#include "ops/nn/grid_sample.h"
#include "ops/nn/norm.h"
#include "ops/nn/pool.h"
#include "ops/nn/resize.h"
#include "ops/nn/softmax.h"
#include "ops/packed_matmul.h"
#include "ops/reduction.h"
#include "ops/require.h"
#include "ops/sources.h"
#include "ops/window.h"
#include "passes/half.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;

bool is_wide(Value value) { return value.dtype() == DType::F32 || value.dtype() == DType::F64; }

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
  if (const auto* sample = node.op.as<GridSample>()) return sample->mode != "nearest";
  return is_any<Gelu, HardSigmoid, HardSwish, Swish, Mish, Softmax, LogSoftmax, BatchNorm, LayerNorm, RmsNorm,
                GroupNorm, LocalResponseNorm, AveragePool, LpPool, Resize, Reduce, ReduceWindow, Scan, LogScan, Scatter,
                MatMul, PackedMatMul, Convolve, ConvolvePlanes, Attention, SinkAttention>(node);
}

/// Whether each element of the result is an element of an input, so that float32 gains nothing on rounded inputs.
bool only_picks_elements(const Node& node) {
  using enum loop::Operation;
  const auto picks = [](loop::Operation function) { return function == Min || function == Max || function == Select; };
  if (const auto* elementwise = node.op.as<Elementwise>()) return picks(elementwise->function);
  if (const auto* reduce = node.op.as<Reduce>()) return picks(reduce->combine);
  if (const auto* scatter = node.op.as<Scatter>()) return scatter->combine == "replace";
  return is_any<Identity, Require, Reshape, Transpose, Slice, Broadcast, Pad, Concat, Gather, GatherElements, MaxPool>(
      node);
}

/// Importers compute some operators between casts from half precision and back. Those casts are not the model's own,
/// and are told apart by their source node, which has one in each direction.
std::unordered_set<int> sources_between_casts(const Program& program) {
  std::unordered_set<int> widening;
  std::unordered_set<int> both;
  for_each_node(program.body(), [&](const Node& node) {
    if (!is_any<Cast>(node) || node.origin.empty()) return;
    const int source = node.origin.front();
    if (is_half(node.inputs[0])) widening.insert(source);
    if (is_wide(node.inputs[0]) && is_half(node.output()) && widening.contains(source)) both.insert(source);
  });
  return both;
}

/// By id, the results of regions and the values that are only moved on their way into one.
std::vector<bool> values_in_results(const Program& program) {
  std::vector<bool> is_in_result(program.value_count());
  const auto mark = [&](Value result) {
    is_in_result[result.id()] = true;
    while (result.producer() != nullptr && is_any<Identity, Reshape, Transpose, Slice>(*result.producer())) {
      result = result.producer()->inputs[0];
      is_in_result[result.id()] = true;
    }
  };
  std::ranges::for_each(program.outputs(), mark);
  for_each_node(program.body(), [&](const Node& node) {
    for (const Region& inner : node.regions) std::ranges::for_each(inner.results, mark);
  });
  return is_in_result;
}

bool can_jump(const Node& node) {
  if (is_any<Cast>(node)) return !is_float(node.output().dtype());
  return is_any<Elementwise>(node) && !is_continuous(node);
}

/// By id, the values that a floor, a comparison or the like gets, as they are or moved.
std::vector<bool> values_before_jumps(const Program& program) {
  std::vector<bool> is_before_jump(program.value_count());
  Values pending;
  for_each_node(program.body(), [&](const Node& node) {
    if (can_jump(node)) pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  });
  while (!pending.empty()) {
    const Value value = pending.back();
    pending.pop_back();
    if (!is_half(value) || is_before_jump[value.id()]) continue;
    is_before_jump[value.id()] = true;
    if (const Node* producer = value.producer(); producer != nullptr && only_picks_elements(*producer)) {
      pending.insert(pending.end(), producer->inputs.begin(), producer->inputs.end());
    }
  }
  return is_before_jump;
}

/// Widens a node and rounds its result again, for the readers that need that. The others take it unrounded.
class Carrier {
 public:
  explicit Carrier(const Program& program)
      : between_casts_(sources_between_casts(program)),
        is_in_result_(values_in_results(program)),
        is_before_jump_(values_before_jumps(program)),
        unrounded_(program.value_count()) {}

  Values operator()(GraphBuilder& graph, const Node& node, const Values& inputs) {
    if (is_any<Cast>(node)) pass_over_cast(node, inputs[0]);
    if (should_widen(node)) return widen(graph, node, inputs);
    // Adding the node afresh drops its known contents, which were worked out from rounded values.
    const bool has_float_contents =
        node.outputs.size() == 1 && node.output().contents() && is_float(node.output().dtype());
    return has_float_contents && node.regions.empty() ? graph.add(node.op, inputs) : Values();
  }

 private:
  bool has_unrounded(Value original) const { return static_cast<bool>(unrounded_[original.id()]); }

  /// All readers must agree with one that jumps, or `x - floor(x)` could be negative. Overflow is still avoided.
  void carry(Value original, Value wide) {
    if (is_before_jump_[original.id()]) {
      const Value rounded = cast(cast(wide, original.dtype()), wide.dtype());
      wide = select(equal(abs(rounded), scalar_like(wide, std::numeric_limits<double>::infinity())), wide, rounded);
    }
    unrounded_[original.id()] = wide;
  }

  void pass_over_cast(const Node& node, Value input) {
    const Value from = node.inputs[0];
    const Value to = node.output();
    if (node.origin.empty() || !between_casts_.contains(node.origin.front())) return;
    if (has_unrounded(from) && (is_wide(to) || is_half(to))) {
      carry(to, cast(unrounded_[from.id()], accumulator_for(to.dtype())));
    } else if (is_wide(from) && is_half(to)) {
      carry(to, cast(input, DType::F32));
    }
  }

  bool should_widen(const Node& node) const {
    const bool can_skip_rounding = std::ranges::any_of(node.inputs, [&](Value input) { return has_unrounded(input); });
    if (!only_picks_elements(node))
      return (can_skip_rounding || std::ranges::any_of(node.inputs, is_half)) && is_continuous(node);
    // A decoder's cache is an output, so it is rounded in any case, and a float32 copy would cost more than the step.
    const bool extends_cache =
        is_any<Concat, Scatter>(node) && is_half(node.output()) && is_in_result_[node.output().id()];
    return can_skip_rounding && !extends_cache;
  }

  Values widen(GraphBuilder& graph, const Node& node, Values inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (has_unrounded(node.inputs[i])) inputs[i] = unrounded_[node.inputs[i].id()];
      if (is_half(inputs[i])) inputs[i] = cast(inputs[i], DType::F32);
    }
    Values outputs = graph.add(node.op, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].dtype() == node.outputs[i].dtype()) continue;
      carry(node.outputs[i], outputs[i]);
      outputs[i] = cast(outputs[i], node.outputs[i].dtype());
    }
    return outputs;
  }

  std::unordered_set<int> between_casts_;
  std::vector<bool> is_in_result_;
  std::vector<bool> is_before_jump_;
  Values unrounded_;  // By the id of the original value.
};

/// Written out, a convolution has its casts next to the product, where the weights can stay narrow.
Values write_out_half_convolution(const Node& node) {
  const bool is_convolution = is_any<Conv, ConvTranspose>(node) && is_half(node.inputs[0]);
  return is_convolution ? node.op.decompose(node.inputs) : Values();
}

}  // namespace

Program carry_float32(const Program& program) {
  if (!has_half(program)) return program;
  const Program written_out = rewrite(program, write_out_half_convolution);
  return translate(written_out, Carrier(written_out));
}

}  // namespace ferrule::passes
