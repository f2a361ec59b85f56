#include "importers/common/recurrent.h"

#include "importers/common/idioms.h"
#include "importers/common/regions.h"
#include "ops/control_flow.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"

namespace ferrule::recurrent {

Value Cell::gate(Value gates, int64_t which) const { return ops::slice_axis(gates, -1, hidden * which, hidden); }

Value Cell::activate(size_t which, Value x) const {
  return activations[which](clip ? ops::clamp(x, -*clip, *clip) : x);
}

Value Cell::recur(Value state, int64_t first, int64_t count) const {
  if (own_product) return own_product(state);
  const auto rows = [&](Value x) { return x ? ops::slice_axis(x, 0, hidden * first, hidden * count) : x; };
  return ops::contract("bh,gh->bg", state, rows(weights), rows(bias));
}

Values rnn_step(const Cell& cell, Value input, const Values& states) {
  return {cell.activate(0, input + cell.recur(states[0], 0, 1))};
}

Values gru_step(const Cell& cell, Value input, const Values& states) {
  const Value state = states[0];
  const Value recurrent = cell.recur(state, 0, cell.resets_last ? 3 : 2);
  const Value update = cell.activate(0, cell.gate(input, 0) + cell.gate(recurrent, 0));
  const Value reset = cell.activate(0, cell.gate(input, 1) + cell.gate(recurrent, 1));
  const Value remembered = cell.resets_last ? reset * cell.gate(recurrent, 2) : cell.recur(reset * state, 2, 1);
  return {(1.0 - update) * cell.activate(1, cell.gate(input, 2) + remembered) + update * state};
}

Values lstm_step(const Cell& cell, Value input, const Values& states) {
  const Value gates = input + cell.recur(states[0], 0, 4);
  const auto open = [&](int64_t which, Value memory) {
    const Value gate = cell.gate(gates, which);
    return cell.activate(0, cell.peepholes ? gate + cell.gate(cell.peepholes, which) * memory : gate);
  };
  const Value admit = open(0, states[1]);
  const Value keep = cell.couples_input_and_forget ? 1.0 - admit : open(2, states[1]);
  const Value memory = keep * states[1] + admit * cell.activate(1, cell.gate(gates, 3));
  return {open(1, memory) * cell.activations[2](memory), memory};
}

Values run(Step step, const Cell& cell, Value inputs, Values initial, const Direction& direction) {
  const Dim steps = inputs.dim(0);
  Value lengths = direction.lengths;
  if (lengths) lengths = ops::unsqueeze(ops::with_shape(lengths, {inputs.dim(1)}, "the sequence lengths"), {1});

  Values results = ops::repeat(inputs.builder(), steps, std::move(initial), [&](const Dim& trip, const Values& states) {
    const Dim time = direction.is_reversed ? steps - 1 - trip : trip;
    Values next = step(cell, slice_at(inputs, 0, time), states);
    Value output = next.front();
    if (lengths) {
      const Value is_inside = ops::size_like(lengths, time) < lengths;
      output = ops::select(is_inside, output, 0.0);
      for (size_t i = 0; i < next.size(); ++i) next[i] = ops::select(is_inside, next[i], states[i]);
    }
    if (direction.keeps_outputs) next.push_back(output);
    return next;
  });
  if (direction.keeps_outputs) {
    Value& outputs = results.back();
    outputs = ops::reshape(outputs, {steps, outputs.dim(1), outputs.dim(2)});
    if (direction.is_reversed) outputs = idioms::flipped(outputs, 0);
  }
  return results;
}

}  // namespace ferrule::recurrent
