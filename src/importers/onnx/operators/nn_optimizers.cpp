#include "importers/onnx/converter_table.h"
#include "ops/nn/common.h"

namespace ferrule::onnx {
namespace {

using namespace ops;

/// One tensor's part in a step of an optimiser.
struct Step {
  Value rate;
  Value count;  ///< Of the steps before this one.
  Value x;
  Value gradient;  ///< With that of the L2 penalty.
  Values state;
};

/// The inputs are the rate, the count, then all the tensors, all their gradients and all of each kind of state.
/// `update` gives one tensor and its states, and the outputs are sorted by kind like the inputs.
Converter optimizer(size_t states, Values (*update)(const NodeContext&, const Step&)) {
  return [states, update](const NodeContext& node) {
    const size_t tensors = node.input_count() / (2 + states);
    if (tensors == 0 || node.input_count() != 2 + tensors * (2 + states)) {
      throw model_error("it does not take {} inputs", node.input_count());
    }
    Values outputs(tensors * (1 + states));
    for (size_t i = 0; i < tensors; ++i) {
      const auto own = [&](size_t kind) { return node.input(2 + kind * tensors + i); };
      const Value x = own(0);
      Step step{cast(node.input(0), x.dtype()), cast(node.input(1), x.dtype()), x,
                own(1) + x * node.real("norm_coefficient", 0)};
      for (size_t kind = 0; kind < states; ++kind) step.state.push_back(own(2 + kind));
      const Values updated = update(node, step);
      for (size_t kind = 0; kind < updated.size(); ++kind) outputs[kind * tensors + i] = updated[kind];
    }
    return outputs;
  };
}

Values adagrad(const NodeContext& node, const Step& step) {
  const Value rate = step.rate / (step.count * node.real("decay_factor", 0) + 1);
  const Value squares = step.state[0] + step.gradient * step.gradient;
  return {step.x - rate * step.gradient / (sqrt(squares) + node.real("epsilon", 1e-6F)), squares};
}

Values adam(const NodeContext& node, const Step& step) {
  const double alpha = node.real("alpha", 0.9F);
  const double beta = node.real("beta", 0.999F);
  const Value mean = step.state[0] * alpha + step.gradient * (1 - alpha);
  const Value squares = step.state[1] * beta + step.gradient * step.gradient * (1 - beta);
  const Value correction = sqrt(1 - pow(beta, step.count)) / (1 - pow(alpha, step.count));
  const Value rate = step.rate * select(step.count > 0, correction, 1);
  const Value x = step.x - rate * mean / (sqrt(squares) + node.real("epsilon", 1e-6F));
  return {x * (1 - node.real("norm_coefficient_post", 0)), mean, squares};
}

Values momentum(const NodeContext& node, const Step& step) {
  const double alpha = node.real("alpha");
  const Value push = select(step.count > 0, step.gradient * node.real("beta"), step.gradient);
  const Value velocity = step.state[0] * alpha + push;
  const bool looks_ahead = node.choice("mode", {"standard", "nesterov"}) == "nesterov";
  return {step.x - step.rate * (looks_ahead ? step.gradient + velocity * alpha : velocity), velocity};
}

}  // namespace

void add_nn_optimizers_converters(ConverterTable& table) {
  const char* const training = "ai.onnx.preview.training";
  table.add(training, "Adagrad", 1, optimizer(1, adagrad));
  table.add(training, "Adam", 1, optimizer(2, adam));
  table.add(training, "Momentum", 1, optimizer(1, momentum));
}

}  // namespace ferrule::onnx
