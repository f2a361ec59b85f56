#include "importers/aten/operators/shared.h"
#include "importers/common/layers.h"

namespace ferrule::aten {
namespace {

Convert recurrent_layers(idioms::CellKind kind) {
  return [=](Call node) {
    if (node.flag("train") && node.real("dropout") > 0) {
      throw unsupported_error("it drops elements at random").with_help("call model.eval() first");
    }
    const Values parameters = node.tensors("params");
    const Values states = node.tensors("hx");
    const int64_t directions = node.flag("bidirectional") ? 2 : 1;
    const int64_t each = node.flag("has_biases") ? 4 : 2;
    if (states.empty() || std::ssize(parameters) != node.integer("num_layers") * directions * each) {
      throw unsupported_error("its layers have projections, or lack parameters");
    }
    std::vector<idioms::CellParameters> cells;
    for (auto own = parameters.begin(); own != parameters.end(); own += each) {
      cells.push_back({own[0], own[1], each == 4 ? own[2] : Value(), each == 4 ? own[3] : Value()});
    }
    const auto time_first = [&](Value x) { return node.flag("batch_first") ? ops::transpose(x, {1, 0, 2}) : x; };
    Values results =
        idioms::stacked_recurrent(kind, time_first(node.tensor()), cells, directions, states, states.front().dim(2));
    results.front() = time_first(results.front());
    return results;
  };
}

}  // namespace

void add_recurrent_converters(ConverterTable& table) {
  using enum idioms::CellKind;
  table.add("lstm.input", recurrent_layers(Lstm));
  table.add("gru.input", recurrent_layers(Gru));
  table.add("rnn_tanh.input", recurrent_layers(RnnTanh));
  table.add("rnn_relu.input", recurrent_layers(RnnRelu));
}

}  // namespace ferrule::aten
