#include <algorithm>

#include "graph/rewrite.h"
#include "ops/broadcast.h"
#include "ops/nn/common.h"
#include "ops/nn/fused_recurrent.h"
#include "ops/nn/recurrent.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;

Values fuse_layer(const Node& node) {
  const auto* layer = node.op.as<Recurrent>();
  if (layer == nullptr || node.output().dtype() != DType::F32) return {};
  const std::vector<RecurrentDirection> directions = layer->directions_in(node.inputs);
  const Dim steps = directions[0].inputs.dim(0);
  const Dim batch = directions[0].inputs.dim(1);
  const int64_t hidden = node.output().dim(-1).integer().value_or(0);
  // One step has no loop to get rid of.
  if (steps->bounds.max <= 1 || hidden < 1 || hidden > FusedRecurrent::max_hidden) return {};

  const auto stacked = [&](int64_t axis, FunctionRef<Value(const RecurrentDirection&)> part) {
    Values parts;
    for (const RecurrentDirection& direction : directions) parts.push_back(unsqueeze(part(direction), {axis}));
    return concat(std::move(parts), axis);
  };
  const int64_t state_count = states_of(layer->kind);
  Values states;
  for (int64_t i = 0; i < state_count; ++i) {
    states.push_back(unsqueeze(stacked(1, [&](const RecurrentDirection& each) { return each.initial[i]; }), {0}));
  }
  const Value lengths = layer->lengths_in(node.inputs);
  Values inputs{concat(std::move(states), 0),
                lengths ? cast(lengths, DType::I64) : broadcast(size_value(node.output().builder(), steps), {batch}),
                stacked(0, [](const RecurrentDirection& each) { return each.bias; })};

  FusedRecurrent fused{layer->kind, layer->resets_last, layer->reversed, layer->keeps_outputs};
  const Value weights = stacked(0, [](const RecurrentDirection& each) { return each.weights; });
  int64_t first_gate = 0;
  for (const int64_t gates : fused.products()) {
    inputs.push_back(slice_axis(weights, 1, first_gate * hidden, gates * hidden));
    first_gate += gates;
  }
  for (const RecurrentDirection& direction : directions) inputs.push_back(direction.inputs);

  const Value all = fused_recurrent(std::move(fused), std::move(inputs));
  Values results;
  for (int64_t i = 0; i < state_count; ++i) results.push_back(entry(all, 0, i));
  if (layer->keeps_outputs) results.push_back(slice_axis(all, 0, state_count, steps));
  return results;
}

}  // namespace

Program fuse_recurrent(const Program& program, const Target& target) {
  const auto is_layer = [](const Node& node) { return node.op.as<Recurrent>() != nullptr; };
  return has_gpu(target) || !has_node(program.body(), is_layer) ? program : rewrite(program, fuse_layer);
}

}  // namespace ferrule::passes
