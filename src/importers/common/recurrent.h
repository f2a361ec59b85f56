#pragma once

#include <functional>
#include <optional>

#include "graph/builder.h"

/// One direction of an RNN, GRU or LSTM, as a loop of a matmul and elementwise work.
namespace ferrule::recurrent {

using Activation = std::function<Value(Value)>;

/// The parameters of one direction. Gates lie side by side, each `hidden` wide. A GRU's are update, reset and
/// candidate, and an LSTM's are input, output, forget and candidate.
struct Cell {
  Dim hidden;
  Value weights;    ///< [gates * hidden, hidden]
  Value bias;       ///< [gates * hidden], or absent.
  Value peepholes;  ///< [3 * hidden], or absent.
  std::vector<Activation> activations;
  std::optional<double> clip;  ///< A bound on what an activation is given.
  bool resets_last = false;    ///< Whether a GRU applies its reset gate after the product with the weights.
  bool couples_input_and_forget = false;
  /// If set, it gives the state's share of all the gates of an LSTM, in place of the weights and the bias.
  std::function<Value(Value state)> own_product;

  Value gate(Value gates, int64_t which) const;
  Value activate(size_t which, Value x) const;
  /// The state's share of `count` gates, from `first` on.
  Value recur(Value state, int64_t first, int64_t count) const;
};

/// Takes the input's share of the gates and the states, and returns the next states. The first is the output.
using Step = Values (*)(const Cell& cell, Value input, const Values& states);
Values rnn_step(const Cell& cell, Value input, const Values& states);
Values gru_step(const Cell& cell, Value input, const Values& states);
Values lstm_step(const Cell& cell, Value input, const Values& states);

struct Direction {
  Value lengths;  ///< Of each sequence in the batch, or absent. Past its end the states stay, and the output is 0.
  bool is_reversed = false;
  bool keeps_outputs = true;
};

/// Takes the input's share of the gates as [steps, batch, gates * hidden]. Returns the last states and, if they are
/// kept, the outputs of all steps.
Values run(Step step, const Cell& cell, Value inputs, Values initial, const Direction& direction);

}  // namespace ferrule::recurrent
