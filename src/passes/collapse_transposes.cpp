#include <algorithm>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "ops/indexing.h"
#include "passes/passes.h"
#include "passes/shared_rules.h"
#include "passes/transposes/analysis.h"
#include "passes/transposes/rules.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// transpose(transpose(x, p), q) = transpose(x, p then q)
Value merge_transposes(Value y) {
  const auto outer = match<Transpose>(y);
  const auto inner = match<Transpose>(outer[0]);
  return inner ? transpose(inner[0], permuted(inner->permutation, outer->permutation)) : Value();
}

bool moves_only_unit_axes(const Match<Transpose>& transposed) {
  Axes moved = transposed->permutation;
  std::erase_if(moved, [&](int64_t axis) { return transposed[0].dim(axis).is(1); });
  return std::ranges::is_sorted(moved);
}

Value transpose_as_reshape(Value y) {
  const auto transposed = match<Transpose>(y);
  return transposed && moves_only_unit_axes(transposed) ? reshape(transposed[0], y.shape()) : Value();
}

double typical_size(Value value) {
  double size = 1;
  for (const Dim& dim : value.shape()) size *= static_cast<double>(std::max<int64_t>(loop::estimate(dim), 1));
  return size;
}

/// The elements that are moved to make `value`, if a transpose makes it.
double cost_of(Value value) {
  const auto transposed = match<Transpose>(value);
  return transposed && !moves_only_unit_axes(transposed) ? typical_size(value) : 0;
}

/// Visits each node once, in order, and moves a transpose from its inputs to its result where that is no worse.
class Sinker {
 public:
  explicit Sinker(const Program& program) : analysis_(program) {}

  Values operator()(GraphBuilder& /*graph*/, const Node& node, const Values& inputs) const {
    if (!analysis_.is_open(node) || analysis_.is_constant(node.output())) return {};
    const Value leader = leading_input(node, inputs);
    if (!leader) return {};

    // Nodes that nothing reads are dropped, so the other form can be built just to be judged.
    const Axes p = made_by<Transpose>(leader)->permutation;
    const Values untransposed = untransposed_inputs(node, inputs, p);
    const Value result = apply_and_transpose(node, untransposed, p);
    return result && is_no_worse(node, inputs, untransposed, result) ? Values{result} : Values{};
  }

 private:
  /// The largest of the inputs that end in a transpose which may move.
  Value leading_input(const Node& node, const Values& inputs) const {
    const bool keeps_rank = !node.op.as<Reshape>() && !node.op.as<Gather>();
    Value leader;
    for (size_t i = 0; i < permutable_inputs(node); ++i) {
      const Value x = inputs[i];
      if (!made_by<Transpose>(x) || x.rank() < 2) continue;
      if (!x.builder().is_local(x) || analysis_.is_constant(node.inputs[i])) continue;
      if ((keeps_rank && x.rank() != node.output().rank()) || would_multiply(node.inputs[i], node.output())) continue;
      if (!leader || typical_size(x) > typical_size(leader)) leader = x;
    }
    return leader;
  }

  /// Past a fork whose branches never join, one transpose would become several.
  bool would_multiply(Value x, Value y) const {
    return x.uses() > 1 && analysis_.destination(x).rests_at == Destination::several_places &&
           !analysis_.destination(y).may_cancel;
  }

  bool is_no_worse(const Node& node, const Values& inputs, const Values& untransposed, Value result) const {
    double removed = 0;
    double added = 0;
    for (size_t i = 0; i < permutable_inputs(node); ++i) {
      if (analysis_.is_constant(node.inputs[i])) continue;
      removed += cost_of(inputs[i]);
      added += cost_of(untransposed[i]);
    }
    const bool only_moves = added == 0;
    const Destination& destination = analysis_.destination(node.output());
    if (destination.may_cancel) removed += cost_of(result);
    if (destination.rests_at != Destination::nowhere) added += cost_of(result);
    // At no gain, a transpose still moves out from between a convolution and the work that fuses with it.
    return added < removed || (added == removed && only_moves);
  }

  TransposeAnalysis analysis_;
};

}  // namespace

Program collapse_transposes(const Program& program) {
  const GraphBuilder::Rule merge = first_of({merge_transposes, merge_reshapes, transposes_before_matmul});
  const Program merged = rewrite(program, merge);
  const Program sunk =
      translate(merged, Sinker(merged),
                first_of({merge_transposes, merge_reshapes, transposes_before_matmul, transposes_of_both_factors}));
  // Only now, since either would hide a layout from the nodes below.
  return rewrite(sunk, first_of({transpose_after_matmul, transpose_as_reshape, merge_reshapes}));
}

}  // namespace ferrule::passes
