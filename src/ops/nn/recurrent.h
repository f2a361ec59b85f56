#pragma once

#include "graph/builder.h"
#include "ops/nn/cell.h"

namespace ferrule::ops {

/// One direction of a recurrent layer. Gates lie side by side, each `hidden` wide.
struct RecurrentDirection {
  Value inputs;    ///< The input's share of the gates: [steps, batch, gates * hidden].
  Value weights;   ///< [gates * hidden, hidden]
  Value bias;      ///< [gates * hidden], or absent.
  Values initial;  ///< Each [batch, hidden].
  bool is_reversed = false;
  /// Without `activations` it has the usual ones, and without `recur` it uses the weights and the bias.
  Cell<Value> cell;
};

/// A layer of usual cells, as a loop for each direction. It takes the inputs, weights, bias and initial states of each
/// direction in turn, and then the lengths, if there are any. It gives what `recurrent_layer` does.
struct Recurrent {
  static constexpr std::string_view name = "recurrent";
  std::string kind = "lstm";
  bool resets_last = false;
  Axes reversed;  ///< 0 or 1 for each direction.
  bool keeps_outputs = true;
  static constexpr auto fields =
      std::tuple{field("kind", &Recurrent::kind), field("resets_last", &Recurrent::resets_last),
                 field("reversed", &Recurrent::reversed), field("keeps_outputs", &Recurrent::keeps_outputs)};

  Values decompose(std::span<const Value> inputs) const;
  std::vector<RecurrentDirection> directions_in(std::span<const Value> inputs) const;
  Value lengths_in(std::span<const Value> inputs) const;
};

/// Returns each last state as [batch, directions, hidden] and then, if they are kept, the outputs of all steps as
/// [steps, batch, directions, hidden]. `lengths` may be absent. Past a sequence's end its states stay, and its output
/// is 0.
Values recurrent_layer(std::span<const RecurrentDirection> directions, Value lengths, bool keeps_outputs = true);

}  // namespace ferrule::ops
