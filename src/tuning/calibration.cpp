#include <algorithm>
#include <map>

#include "graph/rewrite.h"
#include "ops/index_maps.h"
#include "tuning/search.h"

namespace ferrule::tuning {
namespace {

/// The names that are added to a program start with this, to keep them apart from the model's own.
constexpr std::string_view own_prefix = "ferrule.tuning.";

/// A value that layers read. They will share its bytes, so they share its statistics.
struct LayerInput {
  precision::ChannelStatistics statistics;
  std::vector<double> weight_power;
  bool is_added_on = false;
};

/// The input of a layer, as an output of the program.
struct TappedInput {
  const Node* reader;
  int64_t channel_axis;
  size_t input;
};

LayerChoice describe(const precision::Layer& layer, const ProgramInfo& info) {
  const Node& product = *layer.product;
  if (product.origin.empty()) return {layer.key, product.output().name(), std::string(product.op.name())};
  const SourceNode& source = info.sources[product.origin.front()];
  return {layer.key, source.name, source.op};
}

Program with_taps(const Program& program, std::span<const TappedInput> taps) {
  std::vector<std::string> names;
  for (size_t i = 0; i < taps.size(); ++i) names.push_back(fmt::format("{}{}", own_prefix, i));
  const auto name_input = [&](GraphBuilder& graph, const Node& node, Values inputs) -> Values {
    const auto tap = std::ranges::find(taps, &node, &TappedInput::reader);
    if (tap == taps.end()) return {};
    inputs[0] = ops::identity(inputs[0]);
    GraphBuilder::set_name(inputs[0], names[tap - taps.begin()]);
    return graph.add_like(node, std::move(inputs));
  };
  return taps.empty() ? program : with_outputs(translate(program, name_input), names);
}

class Calibration {
 public:
  explicit Calibration(const Testbed& testbed) : testbed_(testbed) {
    for (size_t i = 0; i < testbed.variants(); ++i) taps_.push_back(add_layers(testbed.program(i)));
  }

  std::vector<LayerChoice> run() && {
    if (!inputs_.empty()) watch_samples();
    for (LayerChoice& layer : layers_) {
      const auto found = input_of_.find(layer.key);
      if (found == input_of_.end()) continue;
      const LayerInput& input = inputs_[found->second];
      layer.coding = input.statistics.best_coding(input.weight_power, input.is_added_on).value_or(layer.coding);
    }
    return std::move(layers_);
  }

 private:
  std::vector<TappedInput> add_layers(const Program& program) {
    const std::vector<precision::Layer> layers = precision::layers_of(program);
    std::unordered_set<const Node*> products;
    for (const precision::Layer& layer : layers) {
      if (layer.weighted) products.insert(layer.product);
    }
    const std::unordered_set<int> residuals = precision::residuals_among(program, products);

    std::vector<TappedInput> taps;
    std::map<std::pair<int, int64_t>, size_t> input_at;
    for (const precision::Layer& layer : layers) {
      if (std::ranges::count(layers_, layer.key, &LayerChoice::key) == 0)
        layers_.push_back(describe(layer, program.info()));
      if (!layer.weighted) continue;
      const Value x = layer.product->inputs[0];
      const int64_t axis = layer.weighted->channel_axis();
      const auto known = input_of_.find(layer.key);
      const auto [shared, is_first_reader] =
          input_at.try_emplace({x.id(), axis}, known != input_of_.end() ? known->second : inputs_.size());
      if (shared->second == inputs_.size()) inputs_.push_back({.is_added_on = residuals.contains(x.id())});
      if (is_first_reader) taps.push_back({layer.product, axis, shared->second});
      if (input_of_.emplace(layer.key, shared->second).second) add_power(inputs_[shared->second], *layer.weighted);
    }
    return taps;
  }

  static void add_power(LayerInput& input, const precision::WeightedProduct& product) {
    const std::vector<double> power = product.power_by_channel();
    input.weight_power.resize(power.size());
    std::ranges::transform(input.weight_power, power, input.weight_power.begin(), std::plus());
  }

  void watch_samples() {
    size_t variant = 0;
    const Testbed::Build tapped =
        testbed_.build([&](const Program& program) { return with_taps(program, taps_[variant++]); });
    for (const Testbed::Sample& sample : testbed_.samples()) {
      if (sample.is_held_aside) continue;
      const std::vector<ffi::Any> values = Testbed::run(tapped, sample);
      const std::vector<TappedInput>& taps = taps_[sample.variant];
      for (size_t i = 0; i < taps.size(); ++i)
        inputs_[taps[i].input].statistics.add(values[i].tensor(), taps[i].channel_axis);
    }
  }

  const Testbed& testbed_;
  std::vector<LayerChoice> layers_;
  std::vector<LayerInput> inputs_;
  std::map<std::string, size_t> input_of_;      ///< By a layer's key.
  std::vector<std::vector<TappedInput>> taps_;  ///< For each variant.
};

}  // namespace

std::vector<LayerChoice> calibrate(const Testbed& testbed) { return Calibration(testbed).run(); }

std::vector<double> sensitivities(const Testbed& testbed, std::vector<LayerChoice> layers,
                                  FunctionRef<void(size_t)> progress) {
  constexpr size_t samples_for_each = 3;
  for (LayerChoice& layer : layers) layer.format = layer.coding.scales.empty() ? Format::Float32 : Format::Int8;
  const int64_t count = std::ssize(layers);
  const runtime::Port port{fmt::format("{}switches", own_prefix), DType::Bool, {{runtime::Axis::fixed(count)}}};
  const auto add_switches = [&](const Program& program) {
    const Target& target = testbed.target();
    return switch_to_int8(program, int8_products(program, layers, target), target, port.name, count);
  };
  const Testbed::Build switched = testbed.build(add_switches, {&port, 1});

  const std::vector<const Testbed::Sample*> samples = testbed.a_few_samples(samples_for_each);
  std::vector<double> errors(count);
  for (int64_t i = 0; i < count; ++i) {
    progress(i);
    if (layers[i].format == Format::Float32) continue;
    const Tensor switches = Tensor::filled({count}, Scalar::of_integer(DType::Bool, 0));
    switches.set(i, Scalar::of_integer(DType::Bool, 1));
    const ffi::Any extra = switches;
    for (const Testbed::Sample* sample : samples) {
      const double error = output_error(Testbed::run(switched, *sample, {&extra, 1}), sample->exact);
      errors[i] += error / static_cast<double>(samples.size());
    }
  }
  return errors;
}

}  // namespace ferrule::tuning
