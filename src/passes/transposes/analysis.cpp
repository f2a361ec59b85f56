#include "passes/transposes/analysis.h"

#include <algorithm>
#include <ranges>

#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/matmul.h"
#include "ops/reduction.h"
#include "ops/sources.h"
#include "passes/transposes/rules.h"

namespace ferrule::passes {

using namespace ops;

TransposeAnalysis::TransposeAnalysis(const Program& program) : facts_(program.value_count()) {
  std::vector<const Node*> nodes;
  for_each_node(program.body(), [&](const Node& node) { nodes.push_back(&node); });
  for (const Node* node : nodes) look_back(*node);

  const auto rest_at_results = [&](const Region& region) {
    for (const Value result : region.results) add_path(result, {.rests_at = result.id()});
  };
  rest_at_results(program.body());
  for (const Node* node : nodes) std::ranges::for_each(node->regions, rest_at_results);
  for (const Node* node : std::views::reverse(nodes)) look_ahead(*node);
}

/// Softmax and the norms keep their rows contiguous from the reduction to where its result is applied.
bool TransposeAnalysis::is_open(const Node& node) const {
  const auto is_row_statistic = [&](Value value) { return facts_[value.id()].is_row_statistic; };
  return permutable_inputs(node) > 0 && !is_row_statistic(node.output()) &&
         std::ranges::none_of(node.inputs, is_row_statistic);
}

void TransposeAnalysis::look_back(const Node& node) {
  if (node.outputs.size() != 1) return;
  const Value y = node.output();
  Facts& facts = facts_[y.id()];
  const bool reads_constants = std::ranges::all_of(node.inputs, [&](Value x) { return is_constant(x); });
  const bool will_fold = node.op.form() == OpForm::Formula && !node.op.as<Sizes>() && fixed_sizes(y.shape());
  facts.is_constant = y.constant() || (reads_constants && will_fold);
  if (const auto* reduce = node.op.as<Reduce>()) {
    facts.is_row_statistic = reduce->axes == Axes{y.rank() - 1};
  } else if ((node.op.as<Elementwise>() || node.op.as<Cast>()) && y.rank() > 0 && y.dim(-1).is(1)) {
    facts.is_row_statistic = std::ranges::any_of(node.inputs, [&](Value x) { return facts_[x.id()].is_row_statistic; });
  }
}

void TransposeAnalysis::look_ahead(const Node& node) {
  const size_t open_inputs = is_open(node) ? permutable_inputs(node) : 0;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value x = node.inputs[i];
    if (i < open_inputs) {
      add_path(x, destination(node.output()));
    } else if (node.op.as<Transpose>()) {
      const Destination& beyond = destination(node.output());
      add_path(x, {.may_cancel = beyond.rests_at != Destination::nowhere || beyond.may_cancel});
    } else if (!node.op.as<MatMul>()) {
      add_path(x, {.rests_at = x.id()});
    }
  }
}

void TransposeAnalysis::add_path(Value value, const Destination& path) {
  Destination& all = facts_[value.id()].destination;
  all.may_cancel |= path.may_cancel;
  if (path.rests_at == Destination::nowhere || path.rests_at == all.rests_at) return;
  all.rests_at = all.rests_at == Destination::nowhere ? path.rests_at : Destination::several_places;
}

}  // namespace ferrule::passes
