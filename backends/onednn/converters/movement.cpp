#include <algorithm>

#include "conversion.h"

namespace ferrule::onednn {
namespace {

Id identity(Network& /*network*/, const Node& node) { return node.inputs[0]; }
Id reshape(Network& network, const Node& node) { return network.reshape(node.inputs[0], node.shape); }
Id transpose(Network& network, const Node& node) {
  return network.transpose(node.inputs[0], node.sizes("permutation"));
}

Id slice(Network& network, const Node& node) {
  if (!std::ranges::all_of(node.sizes("steps"), [](int64_t step) { return step == 1; })) {
    refuse("it slices only with a step of 1");
  }
  if (node.shape.empty()) return node.inputs[0];
  return network.add(Slice{node.sizes("starts")}, node.inputs, node.shape);
}

Id concat(Network& network, const Node& node) {
  // oneDNN's argument numbers leave room for this many.
  constexpr size_t max_parts = DNNL_ARG_MULTIPLE_DST - DNNL_ARG_MULTIPLE_SRC;
  if (node.inputs.size() > max_parts) refuse("it joins at most " + std::to_string(max_parts) + " tensors");
  return network.add(Concat{node.field<int>("axis")}, node.inputs, node.shape);
}

}  // namespace

void add_movement_converters() {
  add_converter("identity", identity);
  add_converter("require", identity);
  add_converter("reshape", reshape);
  add_converter("transpose", transpose);
  add_converter("slice", slice);
  add_converter("concat", concat);
}

}  // namespace ferrule::onednn
