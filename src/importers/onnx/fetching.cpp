#include "importers/onnx/fetching.h"

#include <algorithm>

namespace ferrule::onnx {
namespace {

bool has_any(const Names& set, std::span<const std::string> names) {
  return std::ranges::any_of(names, [&](const std::string& name) { return !name.empty() && set.contains(name); });
}

std::vector<std::string> names_read_by(const GraphNode& node) {
  std::vector<std::string> names = node.inputs;
  for (const Graph* subgraph : subgraphs_in(node.attributes)) {
    names.insert(names.end(), subgraph->captures.begin(), subgraph->captures.end());
  }
  return names;
}

bool defines_all(const Graph& graph, std::span<const std::string> names) {
  Names missing(names.begin(), names.end());
  for (const ValueInfo& input : graph.inputs) missing.erase(input.name);
  for (const auto& [name, tensor] : graph.initializers) missing.erase(name);
  for (const GraphNode& node : graph.nodes) {
    for (const std::string& name : node.outputs) missing.erase(name);
  }
  return missing.empty();
}

}  // namespace

Names needed_for(const Graph& graph, std::span<const std::string> fetch) {
  Names needed(fetch.begin(), fetch.end());
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    if (!has_any(needed, graph.nodes[i].outputs)) continue;
    for (std::string& name : names_read_by(graph.nodes[i])) needed.insert(std::move(name));
  }
  return needed;
}

std::vector<GraphNode> release_unneeded_inputs(Graph& main, std::span<const std::string> fetch) {
  // A wrong name is reported later, with near matches from the whole model.
  if (fetch.empty() || !defines_all(main, fetch)) return {};
  const Names needed = needed_for(main, fetch);
  Names absent;
  for (ValueInfo& input : main.inputs) {
    if (needed.contains(input.name) || input.has_default) continue;
    input.is_optional = true;
    absent.insert(input.name);
  }

  std::vector<GraphNode> taken_out;
  for (GraphNode& node : std::exchange(main.nodes, {})) {
    const bool stays = !has_any(absent, names_read_by(node));
    if (!stays) absent.insert(node.outputs.begin(), node.outputs.end());
    (stays ? main.nodes : taken_out).push_back(std::move(node));
  }
  std::erase_if(main.outputs, [&](const ValueInfo& output) { return absent.contains(output.name); });
  if (main.outputs.empty()) main.outputs.emplace_back().name = fetch.front();
  return taken_out;
}

}  // namespace ferrule::onnx
