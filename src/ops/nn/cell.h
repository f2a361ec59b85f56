#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/error.h"

namespace ferrule::ops {

/// One step of an RNN, GRU or LSTM. `T` is a tensor of the program or an element of a kernel, so that a loop of nodes
/// and a fused kernel have the same formulas. A GRU's gates are update, reset and candidate, and an LSTM's are input,
/// output, forget and candidate.
template <typename T>
struct Cell {
  using List = std::vector<T>;

  std::string kind;          ///< "rnn", "gru" or "lstm".
  bool resets_last = false;  ///< Whether a GRU applies its reset gate after the product with the weights.
  /// For the gates, the candidate and an LSTM's output.
  std::vector<std::function<T(T)>> activations;
  List peepholes;  ///< For an LSTM's first three gates, or none.
  bool couples_input_and_forget = false;
  /// A state's share of `count` gates, from `first` on.
  std::function<List(T state, int64_t first, int64_t count)> recur;

  /// Takes the input's share of each gate and the states, and returns the next states. The first is the output.
  List step(const List& input, const List& states) const {
    if (kind == "lstm") return lstm_step(input, states[0], states[1]);
    if (kind == "gru") return {gru_step(input, states[0])};
    return {activations[0](input[0] + recur(states[0], 0, 1)[0])};
  }

 private:
  T gru_step(const List& input, const T& state) const {
    const List recurrent = recur(state, 0, resets_last ? 3 : 2);
    const T update = activations[0](input[0] + recurrent[0]);
    const T reset = activations[0](input[1] + recurrent[1]);
    const T remembered = resets_last ? reset * recurrent[2] : recur(reset * state, 2, 1)[0];
    return (1.0 - update) * activations[1](input[2] + remembered) + update * state;
  }

  List lstm_step(const List& input, const T& state, const T& memory) const {
    const List recurrent = recur(state, 0, 4);
    const auto open = [&](size_t which, const T& seen) {
      const T gate = input[which] + recurrent[which];
      return activations[0](peepholes.empty() ? gate : gate + peepholes[which] * seen);
    };
    const T admit = open(0, memory);
    const T keep = couples_input_and_forget ? 1.0 - admit : open(2, memory);
    const T next = keep * memory + admit * activations[1](input[3] + recurrent[3]);
    return {open(1, next) * activations[2](next), next};
  }
};

inline void require_cell_kind(std::string_view kind) {
  if (kind != "rnn" && kind != "gru" && kind != "lstm") throw model_error("there is no \"{}\" cell", kind);
}
inline int64_t gates_of(std::string_view kind) { return kind == "lstm" ? 4 : kind == "gru" ? 3 : 1; }
inline int64_t states_of(std::string_view kind) { return kind == "lstm" ? 2 : 1; }

template <typename T>
std::vector<std::function<T(T)>> usual_activations(std::string_view kind, T (*sigmoid)(T), T (*tanh)(T)) {
  return {kind == "rnn" ? tanh : sigmoid, tanh, tanh};
}

}  // namespace ferrule::ops
