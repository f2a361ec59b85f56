// Layers that go through a sequence step by step.

#include "importers/common/idioms.h"
#include "importers/common/layers.h"
#include "importers/common/regions.h"
#include "importers/paddle/converter_table.h"
#include "ops/control_flow.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"

namespace ferrule::paddle {
namespace {

idioms::CellKind cell_kind(const NodeContext& node) {
  using enum idioms::CellKind;
  const std::string mode = node.choice("mode", "RNN_TANH RNN_RELU GRU LSTM");
  return mode == "LSTM" ? Lstm : mode == "GRU" ? Gru : mode == "RNN_TANH" ? RnnTanh : RnnRelu;
}

/// The input is [steps, batch, features]. The list has the two matrices of every layer and direction, and then their
/// two biases.
Values convert_rnn(const NodeContext& node) {
  const Values parameters = node.inputs("WeightList");
  const int64_t directions = node.flag("is_bidirec") ? 2 : 1;
  const int64_t layers = node.integer("num_layers", 1);
  const int64_t count = std::ssize(parameters) / 4;
  if (parameters.size() % 4 != 0 || count % directions != 0 || count / directions != layers) {
    throw model_error("{} parameters do not fit {} layers", parameters.size(), layers);
  }
  std::vector<idioms::CellParameters> cells;
  for (int64_t i = 0; i < 2 * count; i += 2) {
    cells.push_back({parameters[i], parameters[i + 1], parameters[2 * count + i], parameters[2 * count + i + 1]});
  }
  Values outputs =
      idioms::stacked_recurrent(cell_kind(node), node.input("Input"), cells, directions, node.inputs("PreState"),
                                node.size("hidden_size"), node.optional_input("SequenceLength"));
  outputs.insert(outputs.begin() + 1, Value());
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
