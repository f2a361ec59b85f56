// RNN, GRU and LSTM: one matmul for the inputs of all steps, and then a recurrent layer.

#include <algorithm>
#include <deque>

#include "importers/common/idioms.h"
#include "importers/common/regions.h"
#include "importers/onnx/converter_table.h"
#include "importers/onnx/operators/quantization.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/nn/recurrent.h"

namespace ferrule::onnx {
namespace {

using Activation = std::function<Value(Value)>;

/// Each activation takes the parameters that it needs from the front of two lists.
class ActivationReader {
 public:
  explicit ActivationReader(const NodeContext& node) {
    std::ranges::copy(node.reals("activation_alpha"), std::back_inserter(alphas_));
    std::ranges::copy(node.reals("activation_beta"), std::back_inserter(betas_));
  }

  Activation read(const std::string& name) {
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
  std::string cell;
  std::vector<std::string> activations;  ///< The usual ones.
  bool is_quantized = false;
};

/// The activations of each direction, which are none if it has the usual ones.
std::vector<std::vector<Activation>> read_activations(const NodeContext& node, const Kind& kind, size_t directions) {
  std::vector<std::string> names = node.texts("activations");
  const size_t count = kind.activations.size();
  if (!names.empty() && names.size() < count * directions) {
    throw model_error("it needs {} activations for each direction", count);
  }
  for (std::string& name : names) {
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  ActivationReader reader(node);
  std::vector<std::vector<Activation>> sides(directions);
  for (size_t side = 0; side < directions; ++side) {
    const std::span<const std::string> own =
        names.empty() ? kind.activations : std::span<const std::string>(names).subspan(side * count, count);
    if (std::ranges::equal(own, kind.activations) && !node.has("clip")) continue;
    for (const std::string& name : own) sides[side].push_back(reader.read(name));
    // An LSTM's last activation is given its memory, which is not clipped.
    for (size_t i = 0; node.has("clip") && i < std::min<size_t>(count, 2); ++i) {
      sides[side][i] = [activate = sides[side][i], clip = node.real("clip")](Value x) {
        return activate(ops::clamp(x, -clip, clip));
      };
    }
  }
  return sides;
}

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
  const Dim width = hidden * ops::gates_of(kind.cell);
  const int64_t states = ops::states_of(kind.cell);
  const std::vector<std::vector<Activation>> activations = read_activations(node, kind, directions);

  std::vector<ops::RecurrentDirection> sides;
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
    ops::Cell<Value> cell{.kind = kind.cell,
                          .resets_last = node.flag("linear_before_reset"),
                          .activations = activations[side],
                          .couples_input_and_forget = node.flag("input_forget")};
    if (const Value peepholes = part(node.optional_input(7), {hidden * 3}, "the peepholes")) {
      cell.peepholes = idioms::split(peepholes, 0, Shape(3, hidden));
    }
    if (kind.is_quantized) {
      cell.recur = [=, own_bias = bias(1)](Value state, int64_t /*first*/, int64_t count) {
        return idioms::split(float_product(quantize_dynamically(state), second, own_bias), 1, Shape(count, hidden));
      };
    }
    Values initial;
    for (int64_t i = 0; i < states; ++i) {
      const Value given = node.optional_input(5 + i);
      initial.push_back(given ? part(swapped(given), {batch, hidden}, "an initial state")
                              : ops::broadcast(ops::scalar_like(x, 0), {batch, hidden}));
    }
    const Quantized first = weights(1, x.dim(2), "the weights");
    const Value inputs = kind.is_quantized ? float_product(quantize_dynamically(x), first, bias(0))
                                           : ops::contract("tbi,gi->tbg", x, first.codes, bias(0));
    const bool is_reversed = direction == "reverse" || side == 1;
    sides.push_back({inputs, second.codes, bias(1), std::move(initial), is_reversed, std::move(cell)});
  }

  const Value lengths = node.optional_input(4);
  Values results = ops::recurrent_layer(sides, lengths, node.has_output(0));
  // The last states are defined as the last outputs. An empty sequence has none, and ONNX Runtime gives it zeros.
  for (int64_t i = 0; lengths && i < states; ++i) {
    if (node.optional_input(5 + i)) results[i] = ops::select(ops::reshape(lengths, {batch, 1, 1}) > 0, results[i], 0.0);
  }
  // The batch goes first, or else after the directions.
  const auto laid_out = [&](Value y) {
    return ops::cast(ops::move_axis(y, -3, is_batch_first ? 0 : -2), node.input(0).dtype());
  };
  Values outputs{node.has_output(0) ? laid_out(results.back()) : Value()};
  for (int64_t i = 0; i < states; ++i) outputs.push_back(laid_out(results[i]));
  return outputs;
}

}  // namespace

void add_recurrent_converters(ConverterTable& table) {
  const auto add = [&](const char* name, const Kind& kind) {
    table.add(kind.is_quantized ? "com.microsoft" : "", name, 1,
              [kind](const NodeContext& node) { return convert_recurrent(node, kind); });
  };
  add("RNN", {"rnn", {"tanh"}});
  add("GRU", {"gru", {"sigmoid", "tanh"}});
  add("LSTM", {"lstm", {"sigmoid", "tanh", "tanh"}});
  add("DynamicQuantizeLSTM", {.cell = "lstm", .activations = {"sigmoid", "tanh", "tanh"}, .is_quantized = true});
}

}  // namespace ferrule::onnx
