#include <algorithm>
#include <cmath>
#include <functional>
#include <span>
#include <utility>

#include "network.h"

namespace ferrule::onednn {
namespace {

using enum dnnl::algorithm;

/// Whether a constant has one element for each place along one axis of `shape`, and no others.
bool lies_along(const Tensor& tensor, const Dims& shape, size_t axis) {
  const size_t from_end = shape.size() - axis;
  return tensor.constant && tensor.shape.size() >= from_end && tensor.shape.end()[-from_end] == shape[axis] &&
         element_count(tensor.shape) == shape[axis];
}

/// A lower bound and then an upper one make a single clip.
void append_activation(std::vector<Eltwise>& activations, const Eltwise& next) {
  if (!activations.empty() && next.algorithm == eltwise_clip && next.alpha == -INFINITY) {
    Eltwise& last = activations.back();
    const bool is_floor = last.algorithm == eltwise_relu || (last.algorithm == eltwise_clip && last.beta == INFINITY);
    if (is_floor && last.alpha <= next.beta) {
      last = {eltwise_clip, last.alpha, next.beta};
      return;
    }
  }
  activations.push_back(next);
}

class Fuser {
 public:
  explicit Fuser(Network& network) : network_(network) {}

  /// Makes `host`, a convolution or a product, do the work of `next` too, if it can.
  bool absorb(Step& host, const Step& next) {
    if (const Eltwise* function = next.as<Eltwise>()) {
      std::vector<Eltwise> longer = host.activations;
      append_activation(longer, *function);
      // oneDNN's kernels keep one set of parameters for each algorithm, and would silently use it for a repeat.
      if (std::ranges::count(longer, longer.back().algorithm, &Eltwise::algorithm) > 1) return false;
      host.activations = std::move(longer);
      return true;
    }
    const Binary* binary = next.as<Binary>();
    const Dims shape = network_.shape(host.output);
    if (binary == nullptr || host.residual || !host.activations.empty() || network_.shape(next.output) != shape) {
      return false;
    }
    const Id other = next.inputs[next.inputs[0] == host.output ? 1 : 0];
    if (is_per_feature(host, other)) {
      if (binary->algorithm == binary_add) return shift(host, other);
      return binary->algorithm == binary_mul && scale(host, other);
    }
    if (binary->algorithm != binary_add || network_.shape(other) != shape) return false;
    host.residual = other;
    return true;
  }

 private:
  bool is_per_feature(const Step& host, Id tensor) const {
    const Dims shape = network_.shape(host.output);
    const Product* product = host.as<Product>();
    if (product == nullptr) return lies_along(network_.tensors[tensor], shape, 1);
    return !shape.empty() && shape.back() == product->columns &&
           lies_along(network_.tensors[tensor], shape, shape.size() - 1);
  }

  bool is_constant(Id tensor) const { return network_.tensors[tensor].constant != nullptr; }

  std::vector<float> elements_of(Id constant) const {
    const Tensor& tensor = network_.tensors[constant];
    return {tensor.constant.get(), tensor.constant.get() + element_count(tensor.shape)};
  }

  bool shift(Step& host, Id terms) {
    std::vector<float> bias = elements_of(terms);
    if (host.inputs.size() == 3) {
      if (!is_constant(host.inputs[2])) return false;
      std::ranges::transform(bias, elements_of(host.inputs[2]), bias.begin(), std::plus());
    }
    host.inputs.resize(3);
    host.inputs[2] = network_.constant({std::ssize(bias)}, bias);
    return true;
  }

  /// The weights and the bias of a convolution both have their features outermost.
  bool scale(Step& host, Id factors_id) {
    const auto parameters = std::span(host.inputs).subspan(1);
    const std::vector<float> factors = elements_of(factors_id);
    if (host.as<Convolution>() == nullptr || !std::ranges::all_of(parameters, [&](Id id) { return is_constant(id); }) ||
        !std::ranges::all_of(factors, [](float factor) { return std::isfinite(factor); })) {
      return false;
    }
    for (Id& parameter : parameters) {
      std::vector<float> elements = elements_of(parameter);
      const size_t per_feature = elements.size() / factors.size();
      for (size_t feature = 0; feature < factors.size(); ++feature) {
        for (float& element : std::span(elements).subspan(feature * per_feature, per_feature)) {
          element *= factors[feature];
        }
      }
      parameter = network_.constant(network_.shape(parameter), std::move(elements));
    }
    return true;
  }

  Network& network_;
};

bool takes_post_ops(const Step& step) {
  const Convolution* convolution = step.as<Convolution>();
  return step.as<Product>() != nullptr || (convolution != nullptr && !convolution->is_transposed);
}

}  // namespace

void fuse_post_ops(Network& network) {
  std::vector<int> uses(network.tensors.size());
  for (const Id output : network.outputs) ++uses[output];
  for (const Step& step : network.steps) {
    for (const Id input : step.inputs) ++uses[input];
  }

  // A host waits for the one step that reads it, so that by its turn a residual has been computed.
  std::vector<std::optional<Step>> waiting(network.tensors.size());
  std::vector<Step> fused;
  Fuser fuser(network);
  for (Step& step : std::exchange(network.steps, {})) {
    std::optional<Step> host;
    for (const Id input : step.inputs) {
      std::optional<Step> producer = std::exchange(waiting[input], std::nullopt);
      if (!producer) continue;
      if (!host && fuser.absorb(*producer, step)) {
        host = std::move(producer);
        host->output = step.output;
      } else {
        fused.push_back(*std::move(producer));
      }
    }
    if (host) step = *std::move(host);
    if (takes_post_ops(step) && uses[step.output] == 1) {
      waiting[step.output] = step;
    } else {
      fused.push_back(step);
    }
  }
  for (const Id output : network.outputs) {
    if (waiting[output]) fused.push_back(*waiting[output]);
  }
  network.steps = std::move(fused);
}

}  // namespace ferrule::onednn
