#include "ops/nn/recurrent.h"

#include <algorithm>

#include "graph/define_op.h"
#include "ops/broadcast.h"
#include "ops/control_flow.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"

namespace ferrule::ops {
namespace {

Values gates_in(Value side_by_side, int64_t count, const Dim& hidden) {
  Values gates;
  for (int64_t gate = 0; gate < count; ++gate) gates.push_back(slice_axis(side_by_side, -1, hidden * gate, hidden));
  return gates;
}

Cell<Value> completed_cell(const RecurrentDirection& direction, const Dim& hidden) {
  Cell<Value> cell = direction.cell;
  if (cell.activations.empty()) cell.activations = usual_activations<Value>(cell.kind, sigmoid, tanh);
  if (cell.recur) return cell;
  cell.recur = [&direction, hidden](Value state, int64_t first, int64_t count) {
    const auto rows = [&](Value x) { return x ? slice_axis(x, 0, hidden * first, hidden * count) : x; };
    return gates_in(contract("bh,gh->bg", state, rows(direction.weights), rows(direction.bias)), count, hidden);
  };
  return cell;
}

/// Returns the last states and, if they are kept, the outputs.
Values loop_over_steps(const RecurrentDirection& direction, Value lengths, bool keeps_outputs) {
  const Value inputs = direction.inputs;
  const Dim& steps = inputs.dim(0);
  const Shape state_shape = direction.initial[0].shape();
  const Cell<Value> cell = completed_cell(direction, state_shape[1]);
  if (steps.is(0)) {
    Values results = direction.initial;
    if (keeps_outputs) results.push_back(broadcast(results[0], joined({{steps}, state_shape})));
    return results;
  }

  Values results = repeat(inputs.builder(), steps, direction.initial, [&](const Dim& trip, const Values& states) {
    const Dim time = direction.is_reversed ? steps - 1 - trip : trip;
    Values next = cell.step(gates_in(entry(inputs, 0, time), gates_of(cell.kind), state_shape[1]), states);
    Value output = next.front();
    if (lengths) {
      const Value is_inside = size_like(lengths, time) < unsqueeze(lengths, {1});
      output = select(is_inside, output, 0.0);
      for (size_t i = 0; i < next.size(); ++i) next[i] = select(is_inside, next[i], states[i]);
    }
    if (keeps_outputs) next.push_back(output);
    return next;
  });
  if (keeps_outputs) {
    Value& outputs = results.back();
    outputs = reshape(outputs, joined({{steps}, state_shape}));
    if (direction.is_reversed) outputs = slice_axis(outputs, 0, steps - 1, steps, -1);
  }
  return results;
}

Values as_loops(std::span<const RecurrentDirection> directions, Value lengths, bool keeps_outputs) {
  std::vector<Values> sides;
  for (const RecurrentDirection& direction : directions) {
    const Values own = loop_over_steps(direction, lengths, keeps_outputs);
    sides.resize(own.size());
    for (size_t i = 0; i < own.size(); ++i) sides[i].push_back(unsqueeze(own[i], {-2}));
  }
  Values results;
  for (Values& parts : sides) results.push_back(concat(std::move(parts), -2));
  return results;
}

bool has_usual_cell(const RecurrentDirection& direction) {
  const Cell<Value>& cell = direction.cell;
  return cell.activations.empty() && cell.peepholes.empty() && !cell.couples_input_and_forget && !cell.recur;
}

}  // namespace

std::vector<RecurrentDirection> Recurrent::directions_in(std::span<const Value> inputs) const {
  require_cell_kind(kind);
  const size_t each = 3 + states_of(kind);
  if (reversed.empty() || inputs.size() / each != reversed.size() || inputs.size() % each > 1) {
    throw model_error("{} inputs do not fit {} directions", inputs.size(), reversed.size());
  }
  std::vector<RecurrentDirection> directions;
  for (const int64_t is_reversed : reversed) {
    const std::span<const Value> own = inputs.subspan(each * directions.size(), each);
    require_rank(own[0], 3, "the input");
    for (const Value state : own.subspan(3)) require_rank(state, 2, "a state");
    directions.push_back({own[0], own[1], own[2], {own.begin() + 3, own.end()}, is_reversed != 0, {kind, resets_last}});
  }
  return directions;
}

Value Recurrent::lengths_in(std::span<const Value> inputs) const {
  return inputs.size() % (3 + states_of(kind)) == 1 ? inputs.back() : Value();
}

Values Recurrent::decompose(std::span<const Value> inputs) const {
  return as_loops(directions_in(inputs), lengths_in(inputs), keeps_outputs);
}

Values recurrent_layer(std::span<const RecurrentDirection> directions, Value lengths, bool keeps_outputs) {
  const RecurrentDirection& first = directions.front();
  if (lengths) lengths = with_shape(lengths, {first.inputs.dim(1)}, "the sequence lengths");
  if (!std::ranges::all_of(directions, has_usual_cell)) return as_loops(directions, lengths, keeps_outputs);

  Recurrent op{.kind = first.cell.kind, .resets_last = first.cell.resets_last, .keeps_outputs = keeps_outputs};
  Values inputs;
  for (const RecurrentDirection& each : directions) {
    op.reversed.push_back(each.is_reversed ? 1 : 0);
    const Value bias = each.bias ? each.bias : broadcast(scalar_like(each.weights, 0), {each.weights.dim(0)});
    inputs.insert(inputs.end(), {each.inputs, each.weights, bias});
    inputs.insert(inputs.end(), each.initial.begin(), each.initial.end());
  }
  if (lengths) inputs.push_back(lengths);
  return first.inputs.builder().add(Op::of(std::move(op)), std::move(inputs));
}

void add_recurrent_op(OpTable& table) { add_ops<Recurrent>(table); }

}  // namespace ferrule::ops
