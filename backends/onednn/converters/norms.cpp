// Reductions, softmax and normalisations.
#include <algorithm>
#include <cmath>

#include "conversion.h"

namespace ferrule::onednn {
namespace {

using enum dnnl::algorithm;

Id reduced(Network& network, Algorithm algorithm, Id x, const Dims& shape) {
  return shape == network.shape(x) ? x : network.add(Reduction{algorithm}, {x}, shape);
}

Id reduce(Network& network, const Node& node) {
  const std::map<std::string, Algorithm> algorithms{
      {"add", reduction_sum}, {"mul", reduction_mul}, {"min", reduction_min}, {"max", reduction_max}};
  return reduced(network, algorithms.at(node.field<std::string>("combine")), node.inputs[0], node.shape);
}

Converter softmax(Algorithm algorithm) {
  return [=](Network& network, const Node& node) {
    return network.add(Softmax{algorithm, node.field<int>("axis")}, node.inputs, node.shape);
  };
}

/// The shape in which a vector broadcasts along axis 1.
Dims per_channel(const Dims& image) {
  Dims shape(image.size() - 1, 1);
  shape[0] = image[1];
  return shape;
}

/// Applies the node's second input as a scale and its third as a bias, each through `fitted`, if it has them.
Id scale_and_shift(Network& network, Id x, const Node& node, const std::function<Id(Id)>& fitted = std::identity()) {
  if (node.inputs.size() > 1) x = network.binary(binary_mul, x, fitted(node.inputs[1]));
  return node.inputs.size() > 2 ? network.binary(binary_add, x, fitted(node.inputs[2])) : x;
}

/// As a factor and a term, which a convolution before it can absorb.
Id batch_norm(Network& network, const Node& node) {
  const auto parameter = [&](size_t input) {
    const Tensor& tensor = network.tensors[node.inputs[input]];
    if (!tensor.constant) refuse("it takes only constant statistics, scale and bias");
    return std::vector(tensor.constant.get(), tensor.constant.get() + element_count(tensor.shape));
  };
  std::vector<float> factors = parameter(1);
  std::vector<float> terms = parameter(2);
  const std::vector<float> mean = parameter(3);
  const std::vector<float> variance = parameter(4);
  const auto epsilon = node.field<float>("epsilon");
  for (size_t channel = 0; channel < factors.size(); ++channel) {
    factors[channel] /= std::sqrt(variance.at(channel) + epsilon);
    terms.at(channel) -= mean.at(channel) * factors[channel];
  }
  Dims shape = per_channel(node.shape);
  shape[0] = std::ssize(factors);
  const Id scaled = network.binary(binary_mul, node.inputs[0], network.constant(shape, factors));
  return network.binary(binary_add, scaled, network.constant(shape, terms));
}

Id layer_norm(Network& network, const Node& node) {
  const Dims row(node.shape.begin() + node.size("axis"), node.shape.end());
  const LayerNorm norm{element_count(row), node.field<float>("epsilon")};
  if (std::all_of(node.inputs.begin() + 1, node.inputs.end(), [&](Id id) { return network.shape(id) == row; })) {
    return network.add(norm, node.inputs, node.shape);
  }
  return scale_and_shift(network, network.add(norm, {node.inputs[0]}, network.shape(node.inputs[0])), node);
}

Id group_norm(Network& network, const Node& node) {
  const LayerNorm norm{element_count(node.shape) / (node.shape[0] * node.size("groups")), node.field<float>("epsilon")};
  return scale_and_shift(network, network.add(norm, {node.inputs[0]}, node.shape), node,
                         [&](Id vector) { return network.reshape(vector, per_channel(node.shape)); });
}

Id rms_norm(Network& network, const Node& node) {
  const Id x = node.inputs[0];
  Dims one_per_row = network.shape(x);
  std::fill(one_per_row.begin() + node.size("axis"), one_per_row.end(), 1);
  const Id mean = reduced(network, reduction_mean, network.binary(binary_mul, x, x), one_per_row);
  const Id padded = network.eltwise(mean, {eltwise_linear, 1, node.field<float>("epsilon")});
  return scale_and_shift(network, network.binary(binary_div, x, network.eltwise(padded, {eltwise_sqrt})), node);
}

Id local_response_norm(Network& network, const Node& node) {
  if (node.size("size") % 2 == 0) refuse("it takes only an odd number of neighbouring channels");
  if (node.shape.size() > 5) refuse("it takes at most 3 spatial axes");
  const ResponseNorm norm{node.size("size"), node.field<float>("alpha"), node.field<float>("beta"),
                          node.field<float>("bias")};
  return network.add(norm, node.inputs, node.shape);
}

}  // namespace

void add_norm_converters() {
  add_converter("reduce", reduce);
  add_converter("softmax", softmax(softmax_accurate));
  add_converter("log_softmax", softmax(softmax_log));
  add_converter("batch_norm", batch_norm);
  add_converter("layer_norm", layer_norm);
  add_converter("group_norm", group_norm);
  add_converter("rms_norm", rms_norm);
  add_converter("local_response_norm", local_response_norm);
}

}  // namespace ferrule::onednn
