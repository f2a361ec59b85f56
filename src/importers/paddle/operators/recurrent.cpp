// Layers that go through a sequence step by step.
#include "ops/nn/recurrent.h"

#include "importers/common/idioms.h"
#include "importers/common/regions.h"
#include "importers/paddle/converter_table.h"
#include "ops/control_flow.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"

namespace ferrule::paddle {
namespace {

struct CellKind {
  ops::Cell<Value> cell;
  Axes gates;  ///< Where Paddle has each gate of the cell.
};

CellKind cell_kind(const NodeContext& node) {
  const std::string mode = node.choice("mode", "RNN_TANH RNN_RELU GRU LSTM");
  if (mode == "LSTM") return {{"lstm"}, {0, 3, 1, 2}};
  if (mode == "GRU") return {{.kind = "gru", .resets_last = true}, {1, 0, 2}};
  if (mode == "RNN_TANH") return {{"rnn"}, {0}};
  return {{.kind = "rnn", .activations = {[](Value x) { return ops::max(x, 0); }}}, {0}};
}

Value with_gates_in_order(const CellKind& kind, Value parameter, const Dim& hidden) {
  const Values gates = idioms::split(parameter, 0, Shape(kind.gates.size(), hidden));
  return ops::concat(ops::permuted(gates, kind.gates), 0);
}

/// The input is [steps, batch, features]. The list has the two matrices of every layer and direction, and then their
/// two biases.
Values convert_rnn(const NodeContext& node) {
  const CellKind kind = cell_kind(node);
  const Values parameters = node.inputs("WeightList");
  const Values first_states = node.inputs("PreState");
  const Dim hidden = node.size("hidden_size");
  const int64_t directions = node.flag("is_bidirec") ? 2 : 1;
  const int64_t layers = node.integer("num_layers", 1);
  const int64_t cells = std::ssize(parameters) / 4;
  if (parameters.size() % 4 != 0 || cells % directions != 0 || cells / directions != layers ||
      std::ssize(first_states) != ops::states_of(kind.cell.kind)) {
    throw model_error("{} parameters and {} states do not fit {} layers", parameters.size(), first_states.size(),
                      layers);
  }
  const auto parameter = [&](int64_t position) { return with_gates_in_order(kind, parameters[position], hidden); };

  Value x = node.input("Input");
  ops::require_rank(x, 3, "the input");
  std::vector<Values> last_states(first_states.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    std::vector<ops::RecurrentDirection> sides;
    for (int64_t i = layer * directions; i < (layer + 1) * directions; ++i) {
      Values initial;
      for (const Value all : first_states)
        initial.push_back(ops::entry(ops::with_shape(all, {cells, x.dim(1), hidden}, "an initial state"), 0, i));
      sides.push_back({.inputs = ops::contract("tbi,gi->tbg", x, parameter(2 * i), parameter(2 * (cells + i))),
                       .weights = parameter(2 * i + 1),
                       .bias = parameter(2 * (cells + i) + 1),
                       .initial = std::move(initial),
                       .is_reversed = !sides.empty(),
                       .cell = kind.cell});
    }
    const Values results = ops::recurrent_layer(sides, node.optional_input("SequenceLength"));
    for (size_t state = 0; state < last_states.size(); ++state)
      last_states[state].push_back(ops::move_axis(results[state], 1, 0));
    x = ops::merge_trailing_axes(results.back(), 2);
  }
  Values outputs = {x, Value()};
  for (const Values& states : last_states) outputs.push_back(ops::concat(states, 0));
  return outputs;
}

/// The best path of a linear-chain CRF, and its score. With `include_bos_eos_tag`, the last row of the transitions is
/// added at a sequence's start, and the row before it at its end.
Values convert_viterbi_decode(const NodeContext& node) {
  GraphBuilder& graph = node.graph();
  const Value potentials = node.input("Input");
  ops::require_rank(potentials, 3, "the potentials");
  const Dim& batch = potentials.dim(0);
  const Dim& tags = potentials.dim(2);
  const Value transitions = ops::with_shape(node.input("Transition"), {tags, tags}, "the transitions");
  const Value lengths =
      ops::unsqueeze(ops::with_shape(ops::cast(node.input("Length"), DType::I64), {batch}, "the lengths"), {1});
  const Dim steps = sizes_in(ops::clamp(ops::reduce_max(lengths, {0}), 1, ops::size_value(graph, potentials.dim(1))),
                             {1, loop::max_size})
                        .front();
  const auto with_border = [&](Value scores, int64_t from_end) {
    return node.flag("include_bos_eos_tag", true) ? scores + ops::entry(transitions, 0, tags - from_end) : scores;
  };
  const auto is_inside = [&](const Dim& time) { return ops::size_value(graph, time) < lengths; };

  const Value first = with_border(ops::entry(potentials, 1, int64_t{0}), 1);
  const Values forward = ops::repeat(graph, steps - 1, {first}, [&](const Dim& trip, const Values& carried) {
    const Value ways = ops::unsqueeze(carried.front(), {2}) + transitions;
    const Value best = ops::squeeze(ops::reduce_max(ways, {1}), {1}) + slice_at(potentials, 1, trip + 1);
    return Values{ops::select(is_inside(trip + 1), best, carried.front()),
                  ops::squeeze(idioms::position_of(loop::Operation::Max, ways, 1), {1})};
  });
  const Value totals = with_border(forward.front(), 2);
  const Value origins = ops::reshape(forward.back(), {steps - 1, batch, tags});

  const Value last = idioms::position_of(loop::Operation::Max, totals, 1);
  const Values backward = ops::repeat(graph, steps - 1, {last}, [&](const Dim& trip, const Values& carried) {
    const Value tag = carried.front();
    const Value is_there = is_inside(steps - 1 - trip);
    const Value before = ops::gather_elements(slice_at(origins, 0, steps - 2 - trip), tag, 1);
    return Values{ops::select(is_there, before, tag), ops::select(is_there, tag, 0)};
  });
  const Value later = ops::transpose(idioms::flipped(ops::reshape(backward.back(), {steps - 1, batch}), 0), {1, 0});
  return {ops::squeeze(ops::reduce_max(totals, {1}), {1}),
          ops::concat({ops::select(lengths > 0, backward.front(), 0), later}, 1)};
}

}  // namespace

void add_recurrent_converters(ConverterTable& table) {
  table.add("rnn", "Input PreState WeightList SequenceLength", "Out DropoutState State", convert_rnn);
  table.add("viterbi_decode", "Input Transition Length", "Scores Path", convert_viterbi_decode);
}

}  // namespace ferrule::paddle
