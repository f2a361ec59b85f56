// Convolution and pooling.
#include <algorithm>
#include <numeric>

#include "conversion.h"

namespace ferrule::onednn {
namespace {

using enum dnnl::algorithm;

Window window_of(const Node& node) {
  Window window{node.sizes("strides"), node.sizes("dilations"), node.sizes("before"), node.sizes("after")};
  if (window.strides.empty() || window.strides.size() > 3) refuse("it takes 1 to 3 spatial axes");
  for (int64_t& gap : window.gaps) --gap;
  return window;
}

int64_t span_of(const Window& window, const Dims& taps, size_t axis) {
  return (taps[axis] - 1) * (window.gaps[axis] + 1) + 1;
}

/// oneDNN's kernels count on each window to touch the input.
void require_modest_padding(const Window& window, const Dims& taps) {
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    const auto [least, most] = std::minmax(window.before[axis], window.after[axis]);
    if (least < 0) refuse("it takes no negative padding");
    if (most >= span_of(window, taps, axis)) refuse("it takes no padding as wide as the window");
  }
}

Dims spatial(const Dims& shape) { return {shape.begin() + 2, shape.end()}; }

/// Splits the first axis of the weights into groups.
Id stacked(Network& network, Id weights, int64_t groups) {
  if (groups == 1) return weights;
  Dims shape = network.shape(weights);
  shape[0] /= groups;
  shape.insert(shape.begin(), groups);
  return network.reshape(weights, shape);
}

Id conv(Network& network, const Node& node) {
  const Window window = window_of(node);
  std::vector<Id> operands = node.inputs;
  require_modest_padding(window, spatial(network.shape(operands[1])));
  operands[1] = stacked(network, operands[1], node.size("groups"));
  return network.add(Convolution{window}, operands, node.shape);
}

Id conv_transpose(Network& network, const Node& node) {
  const Window window = window_of(node);
  std::vector<Id> operands = node.inputs;
  require_modest_padding(window, spatial(network.shape(operands[1])));
  const Id weights = stacked(network, operands[1], node.size("groups"));
  Dims features_first(network.shape(weights).size());
  std::iota(features_first.begin(), features_first.end(), 0);
  const auto taps = features_first.end() - std::ssize(window.strides);
  std::swap(taps[-2], taps[-1]);
  operands[1] = network.transpose(weights, features_first);
  return network.add(Convolution{window, true}, operands, node.shape);
}

Id pool(Network& network, const Node& node, Algorithm algorithm) {
  Pooling pooling{algorithm, window_of(node), node.sizes("window")};
  Window& window = pooling.window;
  require_modest_padding(window, pooling.taps);
  const Dims input = spatial(network.shape(node.inputs[0]));
  const Dims output = spatial(node.shape);
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (pooling.taps[axis] == 1) window.gaps[axis] = 0;
    if (window.gaps[axis] >= input[axis]) refuse("its taps could step over the whole input");
    // oneDNN rounds down, so what `ceil_mode` adds becomes padding.
    const int64_t last_end = (output[axis] - 1) * window.strides[axis] + span_of(window, pooling.taps, axis);
    window.after[axis] = std::max(window.after[axis], last_end - window.before[axis] - input[axis]);
  }
  return network.add(pooling, node.inputs, node.shape);
}

Id max_pool(Network& network, const Node& node) { return pool(network, node, pooling_max); }

Id average_pool(Network& network, const Node& node) {
  const Dims none(node.shape.size() - 2, 0);
  const bool counts_padding =
      node.field<bool>("count_padding") && (node.sizes("before") != none || node.sizes("after") != none);
  if (counts_padding && node.field<bool>("ceil_mode")) {
    refuse("it cannot count the padding without counting what ceil_mode adds");
  }
  return pool(network, node, counts_padding ? pooling_avg_include_padding : pooling_avg_exclude_padding);
}

}  // namespace

void add_window_converters() {
  add_converter("conv", conv);
  add_converter("conv_transpose", conv_transpose);
  add_converter("max_pool", max_pool);
  add_converter("average_pool", average_pool);
}

}  // namespace ferrule::onednn
