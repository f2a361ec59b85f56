#include <set>
#include <unordered_map>

#include "importers/onnx/model.h"

namespace ferrule::onnx {
namespace {

/// The position of the node that defines each name, or none for an input or initializer.
using Definitions = std::unordered_map<std::string_view, std::optional<size_t>>;

Definitions definitions_in(const Graph& graph) {
  Definitions definitions;
  // Some exporters write a constant again wherever it is used. The importer checks that the values are equal.
  const auto is_constant = [&](const std::string& name, std::optional<size_t> node) {
    return node ? graph.nodes[*node].op == "Constant" && graph.nodes[*node].domain.empty()
                : graph.initializers.contains(name);
  };
  const auto define = [&](const std::string& name, std::optional<size_t> node) {
    if (name.empty()) return;
    const auto [first, is_new] = definitions.emplace(name, node);
    if (is_new || (node && is_constant(name, node) && is_constant(name, first->second))) return;
    throw model_error("the value \"{}\" is defined twice", name);
  };
  for (const ValueInfo& input : graph.inputs) define(input.name, {});
  for (const auto& [name, tensor] : graph.initializers) definitions.emplace(name, std::nullopt);
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    for (const std::string& name : graph.nodes[node].outputs) define(name, node);
  }
  return definitions;
}

/// Depth first, on a stack of its own since a chain of nodes may be of any length.
std::vector<size_t> producers_first(const Graph& graph, std::vector<std::vector<size_t>> producers) {
  enum class State : uint8_t { New, Open, Placed };
  std::vector<State> states(producers.size(), State::New);
  std::vector<size_t> order;
  std::vector<size_t> open;
  const auto enter = [&](size_t node) {
    if (states[node] == State::Open) {
      throw model_error("{}: it depends on its own output, so the graph has a cycle", describe(graph.nodes[node]));
    }
    if (states[node] == State::Placed) return;
    states[node] = State::Open;
    open.push_back(node);
  };
  for (size_t first = 0; first < producers.size(); ++first) {
    for (enter(first); !open.empty();) {
      const size_t node = open.back();
      if (producers[node].empty()) {
        states[node] = State::Placed;
        order.push_back(node);
        open.pop_back();
      } else {
        enter(producers[node].back());
        producers[node].pop_back();
      }
    }
  }
  return order;
}

}  // namespace

void order_nodes(Graph& graph) {
  const Definitions definitions = definitions_in(graph);
  std::set<std::string> captures;
  const auto producer_of = [&](const std::string& name) {
    const auto found = definitions.find(name);
    if (found == definitions.end() && !name.empty()) captures.insert(name);
    return found == definitions.end() ? std::nullopt : found->second;
  };

  std::vector<std::vector<size_t>> producers(graph.nodes.size());
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    const auto read = [&](const std::vector<std::string>& names) {
      for (const std::string& name : names) {
        if (const auto producer = producer_of(name)) producers[node].push_back(*producer);
      }
    };
    read(graph.nodes[node].inputs);
    for (const Graph* subgraph : subgraphs_in(graph.nodes[node].attributes)) read(subgraph->captures);
  }
  for (const ValueInfo& output : graph.outputs) producer_of(output.name);
  graph.captures.assign(captures.begin(), captures.end());

  std::vector<GraphNode> ordered;
  ordered.reserve(graph.nodes.size());
  for (const size_t node : producers_first(graph, std::move(producers))) {
    ordered.push_back(std::move(graph.nodes[node]));
  }
  graph.nodes = std::move(ordered);
}

}  // namespace ferrule::onnx
