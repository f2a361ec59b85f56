// RNN, GRU and LSTM: one matmul for the inputs of all steps, then a loop of a matmul and elementwise work.

#include <algorithm>
#include <deque>

#include "importers/common/recurrent.h"
#include "importers/common/regions.h"
#include "importers/onnx/converter_table.h"
#include "importers/onnx/operators/quantization.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"

namespace ferrule::onnx {
namespace {

using recurrent::Activation;

/// Each activation takes the parameters that it needs from the front of two lists.
class ActivationReader {
 public:
  explicit ActivationReader(const NodeContext& node) {
    std::ranges::copy(node.reals("activation_alpha"), std::back_inserter(alphas_));
    std::ranges::copy(node.reals("activation_beta"), std::back_inserter(betas_));
  }

  Activation read(std::string name) {
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    if (name == "sigmoid") return ops::sigmoid;
    if (name == "tanh") return ops::tanh;
    if (name == "relu") return [](Value x) { return ops::max(x, 0.0); };
    if (name == "softsign") return [](Value x) { return x / (1.0 + ops::abs(x)); };
    if (name == "softplus") return [](Value x) { return ops::max(x, 0.0) + ops::log(1.0 + ops::exp(-ops::abs(x))); };
    if (name == "leakyrelu") return [a = alpha(0.01)](Value x) { return ops::select(x < 0.0, a * x, x); };
    if (name == "thresholdedrelu") return [a = alpha(1)](Value x) { return ops::select(x > a, x, 0.0); };
    if (name == "elu") return [a = alpha(1)](Value x) { return ops::select(x < 0.0, a * (ops::exp(x) - 1.0), x); };
    if (name == "affine") return [a = alpha(1), b = beta(0)](Value x) { return a * x + b; };
    if (name == "scaledtanh") return [a = alpha(1), b = beta(1)](Value x) { return a * ops::tanh(b * x); };
    if (name == "hardsigmoid")
      return [a = alpha(0.2), b = beta(0.5)](Value x) { return ops::clamp(a * x + b, 0.0, 1.0); };
    throw model_error("\"{}\" is not an activation", name);
  }

 private:
  static double take(std::deque<float>& numbers, double fallback) {
    if (numbers.empty()) return fallback;
    const double first = numbers.front();
    numbers.pop_front();
    return first;
  }
  double alpha(double fallback) { return take(alphas_, fallback); }
  double beta(double fallback) { return take(betas_, fallback); }

  std::deque<float> alphas_;
  std::deque<float> betas_;
};

struct Kind {
  int64_t gates;
  size_t states;
  std::vector<std::string> activations;
  recurrent::Step step;
  bool is_quantized = false;
};

Values convert_recurrent(const NodeContext& node, const Kind& kind) {
  const std::string direction = node.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const bool is_batch_first = node.flag("layout");
  const auto swapped = [&](Value x) { return is_batch_first ? ops::move_axis(x, 0, 1) : x; };
  ops::require_float(node.input(0), "the input");
  ops::require_rank(node.input(0), 3, "the input");
  ops::require_rank(node.input(2), 3, "the recurrent weights");
  const Value x = swapped(ops::widened(node.input(0)));
  const Dim& batch = x.dim(1);
  const Dim hidden = node.has("hidden_size") ? loop::simplify(node.integer("hidden_size"))
                                             : node.input(2).dim(kind.is_quantized ? 1 : 2);
  const Dim width = hidden * kind.gates;

  const std::vector<std::string> names = node.texts("activations");
  if (!names.empty() && names.size() < kind.activations.size() * directions) {
    throw model_error("it needs {} activations for each direction", kind.activations.size());
  }
  ActivationReader reader(node);
  std::vector<Values> results(kind.states + 1);
  for (int64_t side = 0; side < directions; ++side) {
    // This direction's part of an input, which may be absent.
    const auto part = [&](Value all, const Shape& shape, std::string_view what) {
      return all ? slice_at(ops::with_shape(ops::widened(all), ops::joined({{directions}, shape}), what), 0, side)
                 : all;
    };
    const Value biases = part(node.optional_input(3), {width * 2}, "the bias");
    const auto bias = [&](int64_t half) { return biases ? ops::slice_axis(biases, 0, width * half, width) : biases; };
    // The scale and zero point of quantised weights are for a whole direction, or for each of its columns.
    const auto weights = [&](size_t position, const Dim& depth, std::string_view what) -> Quantized {
      if (!kind.is_quantized) return {part(node.input(position), {width, depth}, what)};
      const auto parameter = [&](Value all) {
        return part(all, all.rank() > 1 ? Shape{width} : Shape{}, "a scale or zero point");
      };
      return {part(node.input(position), {depth, width}, what), parameter(node.input(6 + 2 * position)),
              parameter(node.input(7 + 2 * position))};
    };
    const Quantized second = weights(2, hidden, "the recurrent weights");
    recurrent::Cell cell{.hidden = hidden,
                         .weights = second.codes,
                         .bias = bias(1),
                         .peepholes = part(node.optional_input(7), {hidden * 3}, "the peepholes"),
                         .resets_last = node.flag("linear_before_reset"),
                         .couples_input_and_forget = node.flag("input_forget")};
    if (node.has("clip")) cell.clip = node.real("clip");
    if (kind.is_quantized) {
      cell.own_product = [&](Value state) { return float_product(quantize_dynamically(state), second, cell.bias); };
    }
    for (size_t i = 0; i < kind.activations.size(); ++i) {
      cell.activations.push_back(
          reader.read(names.empty() ? kind.activations[i] : names[side * kind.activations.size() + i]));
    }
    Values initial;
    for (size_t i = 0; i < kind.states; ++i) {
      const Value given = node.optional_input(5 + i);
      initial.push_back(given ? part(swapped(given), {batch, hidden}, "an initial state")
                              : ops::broadcast(ops::scalar_like(x, 0), {batch, hidden}));
    }
    const Quantized first = weights(1, x.dim(2), "the weights");
    const Value inputs = kind.is_quantized ? float_product(quantize_dynamically(x), first, bias(0))
                                           : ops::contract("tbi,gi->tbg", x, first.codes, bias(0));
    const Values own = recurrent::run(kind.step, cell, inputs, std::move(initial),
                                      {.lengths = node.optional_input(4),
                                       .is_reversed = direction == "reverse" || side == 1,
                                       .keeps_outputs = node.has_output(0)});
    for (size_t i = 0; i < own.size(); ++i) results[i].push_back(ops::unsqueeze(own[i], {-3}));
  }

  const auto joined = [&](const Values& sides) { return ops::cast(ops::concat(sides, -3), node.input(0).dtype()); };
  Values outputs(1);
  if (node.has_output(0))
    outputs[0] = is_batch_first ? ops::move_axis(joined(results.back()), 2, 0) : joined(results.back());
  for (size_t i = 0; i < kind.states; ++i) outputs.push_back(swapped(joined(results[i])));
  return outputs;
}

}  // namespace

void add_recurrent_converters(ConverterTable& table) {
  const auto add = [&](const char* name, const Kind& kind) {
    table.add(kind.is_quantized ? "com.microsoft" : "", name, 1,
              [kind](const NodeContext& node) { return convert_recurrent(node, kind); });
  };
  add("RNN", {.gates = 1, .states = 1, .activations = {"Tanh"}, .step = recurrent::rnn_step});
  add("GRU", {.gates = 3, .states = 1, .activations = {"Sigmoid", "Tanh"}, .step = recurrent::gru_step});
  add("LSTM", {.gates = 4, .states = 2, .activations = {"Sigmoid", "Tanh", "Tanh"}, .step = recurrent::lstm_step});
  add("DynamicQuantizeLSTM", {.gates = 4,
                              .states = 2,
                              .activations = {"Sigmoid", "Tanh", "Tanh"},
                              .step = recurrent::lstm_step,
                              .is_quantized = true});
}

}  // namespace ferrule::onnx
