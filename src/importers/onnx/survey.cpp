#include "importers/onnx/survey.h"

#include <set>

#include "importers/onnx/converter_table.h"
#include "importers/onnx/custom_operators.h"
#include "importers/onnx/opsets.h"
#include "importers/onnx/reader.h"

namespace ferrule::onnx {
namespace {

class Surveyor {
 public:
  Surveyor(const Model& model, const ImportOptions& options) : model_(model), options_(options) {}

  Survey survey() && {
    survey_.model.metadata = model_.metadata;
    add_ports(model_.graph.inputs, survey_.model.inputs);
    add_ports(model_.graph.outputs, survey_.model.outputs);
    add_graph(model_.graph, model_.opsets);
    // Not by recursion, since calls may nest to any depth.
    while (!unvisited_.empty()) {
      const Function* function = unvisited_.back();
      unvisited_.pop_back();
      add_graph(function->body, function->opsets);
    }
    return std::move(survey_);
  }

 private:
  void add_ports(const std::vector<ValueInfo>& infos, std::vector<DeclaredPort>& ports) {
    for (const ValueInfo& info : infos) {
      if (info.unsupported_type.empty()) {
        ports.push_back(static_cast<const DeclaredPort&>(info));
      } else {
        survey_.unsupported_ports.emplace_back(info.name, info.unsupported_type);
      }
    }
  }

  void add_graph(const Graph& graph, const Opsets& opsets) {
    for (const auto& [name, tensor] : graph.initializers) survey_.weights.push_back(tensor);
    for (const GraphNode& node : graph.nodes) {
      for (const Graph* subgraph : subgraphs_in(node.attributes)) add_graph(*subgraph, opsets);
      for (const auto& [name, value] : node.attributes) {
        if (const Tensor* tensor = std::get_if<Tensor>(&value)) survey_.weights.push_back(*tensor);
      }
      const std::string op = node.domain.empty() ? node.op : node.domain + "." + node.op;
      survey_.nodes.push_back({label_of(node), op, node.inputs, node.outputs, is_supported(node, opsets)});
    }
  }

  bool is_supported(const GraphNode& node, const Opsets& opsets) {
    if (find_custom_operator(options_, node) != nullptr) return true;
    const Function* function = model_.function_for(node);
    if (function == nullptr) return builtin_converters().find(node.domain, node.op, opset_of(node, opsets)) != nullptr;
    if (called_.insert(function).second) unvisited_.push_back(function);
    return true;
  }

  const Model& model_;
  const ImportOptions& options_;
  Survey survey_;
  std::set<const Function*> called_;
  std::vector<const Function*> unvisited_;
};

}  // namespace

Survey survey(const ModelSource& source, const ImportOptions& options) {
  return Surveyor(read_model(source), options).survey();
}

}  // namespace ferrule::onnx
