#include "bridges/layers/forming.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "bridges/layers/operators.h"
#include "bridges/layers/patterns.h"
#include "graph/rewrite.h"
#include "ops/projections.h"
#include "ops/sources.h"

namespace ferrule::bridges {
namespace {

struct Layer {
  Candidate candidate;
  Stamp stamp;
};

class Former {
 public:
  Former(const Program& program, const LayerRules& rules) : program_(program), rules_(rules) {}

  Program form() && {
    choose_in(program_.body());
    if (layers_.empty()) return program_;
    Values copies(program_.value_count());
    return translate(program_, [&](GraphBuilder& graph, const Node& node, const Values& inputs) -> Values {
      for (size_t i = 0; i < inputs.size(); ++i) copies[node.inputs[i].id()] = inputs[i];
      const auto found = layers_.find(&node);
      if (found == layers_.end()) return {};
      Values operands;
      for (const Value operand : found->second.candidate.operands) operands.push_back(copies[operand.id()]);
      return {rebuild(graph, found->second, operands)};
    });
  }

 private:
  void choose_in(const Region& region) {
    std::unordered_map<int, const Node*> readers;
    for (const auto& node : region.nodes) {
      for (const Value input : node->inputs) readers[input.id()] = node.get();
      for (const Region& inner : node->regions) choose_in(inner);
    }
    const auto sole_reader = [&](Value value) -> const Node* {
      const auto found = readers.find(value.id());
      return value.uses() == 1 && found != readers.end() && is_free(*found->second) ? found->second : nullptr;
    };
    const Backend& backend = rules_.assignment.backend;
    for (const auto& node : region.nodes) {
      if (backend.has_converter(AttentionLayer::name)) consider(attention_until(*node, sole_reader));
    }
    for (const auto& node : region.nodes) {
      if (backend.has_converter(node->op.name() == "conv" ? ConvLayer::name : MatMulLayer::name)) {
        consider(product_from(*node, sole_reader));
      }
    }
  }

  bool is_free(const Node& node) const { return !settled_.contains(&node) && rules_.is_offered(node); }

  /// A refusal settles its nodes too: generated code then has them whole, to fuse as it would without a backend.
  void consider(const std::optional<Candidate>& candidate) {
    if (!candidate || !std::ranges::all_of(candidate->nodes, [&](const Node* node) { return is_free(*node); })) return;
    const Nodes& nodes = candidate->nodes;
    const Origin sources = sources_of(nodes);
    const Layer layer{*candidate, {rules_.precision_of(sources), sources}};
    settled_.insert(nodes.begin(), nodes.end());
    if (const std::optional<std::string> reason = refusal_of(layer)) return rules_.refuse(sources, *reason);
    layers_.emplace(nodes.back(), layer);
  }

  std::optional<std::string> refusal_of(const Layer& layer) const {
    const DType dtype = layer.candidate.nodes.back()->output().dtype();
    if (dtype != DType::F32) return fmt::format("a layer computes float32, and this has {}", long_name_of(dtype));
    GraphBuilder graph(program_);
    Values operands;
    for (const Value operand : layer.candidate.operands) {
      const Tensor& constant = operand.constant();
      operands.push_back(constant ? ops::constant(graph, constant) : graph.add_input(operand.name(), operand.type()));
    }
    const Program alone = graph.finish({rebuild(graph, layer, operands)}, {"result"});
    const auto node =
        std::ranges::find_if(alone.body().nodes, [](const auto& one) { return is_layer(one->op.name()); });
    try {
      rules_.assignment.backend.try_converting(alone, **node, rules_.assignment.settings);
    } catch (const Error& error) {
      // A fault is no refusal. It shows again when the layer is offered, and is reported there.
      if (error.kind() == ErrorKind::Cancelled) throw;
      if (error.kind() == ErrorKind::Unsupported) return error.what();
    }
    return std::nullopt;
  }

  static Value rebuild(GraphBuilder& graph, const Layer& layer, const Values& operands) {
    graph.set_origin({});
    return layer.candidate.rebuild(operands, layer.stamp);
  }

  const Program& program_;
  const LayerRules& rules_;
  std::unordered_set<const Node*> settled_;
  std::unordered_map<const Node*, Layer> layers_;  ///< By the last node that each replaces.
};

bool has_attention_layer(const Program& program) {
  return has_node(program.body(), [](const Node& node) { return node.op.name() == AttentionLayer::name; });
}

}  // namespace

Program form_layers(const Program& program, const LayerRules& rules) {
  const Program formed = Former(program, rules).form();
  // Generated kernels read a slice of a wider product in place, but a layer would need it copied out.
  return has_attention_layer(formed) ? formed : ops::merge_projections(formed, as_contraction);
}

}  // namespace ferrule::bridges
