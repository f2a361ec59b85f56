#include "importers/onnx/input_roles.h"

namespace ferrule::onnx {

InputRoles::InputRoles(const Graph& main) {
  find_growing_caches(main);
  for (const GraphNode& node : main.nodes) {
    read_elsewhere_.insert(node.inputs.begin(), node.inputs.end());
    for (const Graph* subgraph : subgraphs_in(node.attributes)) {
      const bool extends_caches = node.op == "If" && find_growing_caches(*subgraph);
      (extends_caches ? read_with_caches_ : read_elsewhere_)
          .insert(subgraph->captures.begin(), subgraph->captures.end());
    }
  }
  for (const ValueInfo& output : main.outputs) read_elsewhere_.insert(output.name);
}

bool InputRoles::find_growing_caches(const Graph& graph) {
  std::set<std::string_view> outputs;
  for (const ValueInfo& output : graph.outputs) outputs.insert(output.name);
  bool has_any = false;
  for (const GraphNode& node : graph.nodes) {
    if (node.op != "Concat" || node.inputs.empty() || node.outputs.empty() || !outputs.contains(node.outputs[0]))
      continue;
    const auto attribute = node.attributes.find("axis");
    const int64_t* axis = attribute == node.attributes.end() ? nullptr : std::get_if<int64_t>(&attribute->second);
    if (axis == nullptr) continue;
    growing_.emplace(node.inputs.front(), *axis);
    has_any = true;
  }
  return has_any;
}

AxisRole InputRoles::of(const std::string& input, int64_t axis, int64_t rank) const {
  if (axis == 0) return AxisRole::Plain;
  if (growing_.contains({input, axis}) || growing_.contains({input, axis - rank})) return AxisRole::GrowingCache;
  return read_with_caches_.contains(input) && !read_elsewhere_.contains(input) ? AxisRole::FixedCache : AxisRole::Plain;
}

}  // namespace ferrule::onnx
