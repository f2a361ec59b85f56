// Dropout, and one step of each optimiser.
#include "importers/onnx/operators/building_blocks.h"
#include "ops/broadcast.h"
#include "ops/random.h"

namespace ferrule::onnx {
namespace {

/// The share of the elements to drop, or no value if the node is known not to be in training mode.
Value drop_ratio(const NodeContext& node) {
  const Value is_training = node.optional_input(2) ? as_scalar(node.input(2)) : Value();
  if (!is_training || (is_training.constant() && is_training.constant().at(0).integer() == 0)) return {};
  const Value ratio = node.optional_input(1) ? as_scalar(node.input(1)) : ops::scalar(node.graph(), DType::F32, 0.5);
  return ops::select(is_training, ops::cast(ratio, accumulator_for(node.input(0).dtype())), 0);
}

Values convert_dropout(const NodeContext& node) {
  const Value x = node.input(0);
  if (const Value ratio = drop_ratio(node)) {
    const std::optional<int64_t> seed = node.has("seed") ? node.integer("seed") : node.options().seed;
    const Value is_kept = ops::random_uniform(node.graph(), {ratio.dtype(), x.shape()}, seed) >= ratio;
    return {rounded_once(x, [&](Value wide) { return ops::select(is_kept, wide / (1 - ratio), 0); }), is_kept};
  }
  if (!node.has_output(1)) return {x};
  return {x, ops::broadcast(ops::scalar(node.graph(), node.opset() < 10 ? x.dtype() : DType::Bool, 1), x.shape())};
}

/// What an optimiser knows of one tensor.
struct OptimiserInputs {
  Value rate;
  Value count;  ///< Of the steps before this one.
  Value x;
  Value gradient;  ///< With the norm's part added.
  Values state;
};

/// An optimiser takes the rate and the count, all the tensors, all their gradients, and then all of each part of their
/// state. It gives the tensors and their state in the same order.
Converter optimiser(size_t state_parts, Values (*update)(const NodeContext&, const OptimiserInputs&)) {
  return [=](const NodeContext& node) {
    const size_t tensors = node.output_count() / (1 + state_parts);
    if (node.input_count() != 2 + tensors * (2 + state_parts)) {
      throw model_error("{} inputs do not go with {} outputs", node.input_count(), node.output_count());
    }
    Values outputs(tensors * (1 + state_parts));
    for (size_t i = 0; i < tensors; ++i) {
      const auto input = [&](size_t part) { return node.input(2 + part * tensors + i); };
      const auto number = [&](size_t position) { return ops::cast(as_scalar(node.input(position)), input(0).dtype()); };
      OptimiserInputs given{number(0), number(1), input(0), node.real("norm_coefficient", 0) * input(0) + input(1)};
      for (size_t part = 0; part < state_parts; ++part) given.state.push_back(input(2 + part));
      const Values updated = update(node, given);
      for (size_t part = 0; part < updated.size(); ++part) outputs[part * tensors + i] = updated[part];
    }
    return outputs;
  };
}

Values adagrad(const NodeContext& node, const OptimiserInputs& given) {
  const Value rate = given.rate / (1 + given.count * node.real("decay_factor", 0));
  const Value squares = given.state[0] + given.gradient * given.gradient;
  return {given.x - rate * given.gradient / (ops::sqrt(squares) + node.real("epsilon", 1e-6)), squares};
}

Values adam(const NodeContext& node, const OptimiserInputs& given) {
  const double alpha = node.real("alpha", 0.9);
  const double beta = node.real("beta", 0.999);
  const Value mean = alpha * given.state[0] + (1 - alpha) * given.gradient;
  const Value squares = beta * given.state[1] + (1 - beta) * given.gradient * given.gradient;
  const Value correction = ops::sqrt(1 - ops::pow(beta, given.count)) / (1 - ops::pow(alpha, given.count));
  const Value rate = given.rate * ops::select(given.count > 0, correction, 1);
  const Value x = given.x - rate * mean / (ops::sqrt(squares) + node.real("epsilon", 1e-6));
  return {(1 - node.real("norm_coefficient_post", 0)) * x, mean, squares};
}

Values momentum(const NodeContext& node, const OptimiserInputs& given) {
  const double alpha = node.real("alpha");
  const Value push = ops::select(given.count > 0, node.real("beta") * given.gradient, given.gradient);
  const Value velocity = alpha * given.state[0] + push;
  const bool looks_ahead = node.choice("mode", {"standard", "nesterov"}) == "nesterov";
  return {given.x - given.rate * (looks_ahead ? given.gradient + alpha * velocity : velocity), velocity};
}

}  // namespace

void add_training_converters(ConverterTable& table) {
  table.add("Dropout", 1, convert_dropout);
  table.add("ai.onnx.preview.training", "Adagrad", 1, optimiser(1, adagrad));
  table.add("ai.onnx.preview.training", "Adam", 1, optimiser(2, adam));
  table.add("ai.onnx.preview.training", "Momentum", 1, optimiser(1, momentum));
}

}  // namespace ferrule::onnx
