#include "importers/importer.h"

#include <set>

#include "importers/onnx/converter_table.h"
#include "importers/onnx/custom_operators.h"
#include "importers/onnx/fetching.h"
#include "importers/onnx/graph_importer.h"
#include "importers/onnx/model.h"
#include "importers/onnx/ports.h"

namespace ferrule::onnx {
namespace {

ImportedModel with_program(ImportedModel imported, const Model& model, std::span<const GraphNode> taken_out,
                           const ImportOptions& options, Specialisation& specialisation) {
  GraphBuilder graph;
  graph.info().metadata = model.metadata;
  specialisation.start_program();
  Items inputs = add_inputs(model.graph, options, specialisation, graph, imported);
  const Items results =
      GraphImporter(model, options, specialisation, graph).import_main_graph(std::move(inputs), options.fetch);
  for (const GraphNode& node : taken_out) graph.info().sources.push_back({label_of(node), node.op});
  add_outputs(results, graph, imported);
  return imported;
}

ImportedModel import_model(const ModelSource& source, const ImportOptions& options) {
  Model model = read_model(source);
  const std::vector<GraphNode> taken_out = release_unneeded_inputs(model.graph, options.fetch);
  check_support(model, options);
  ImportedModel imported{.metadata = model.metadata};
  declare_ports(model.graph, options, imported);

  for (Specialisation specialisation;;) {
    try {
      return with_program(imported, model, taken_out, options, specialisation);
    } catch (const MustSpecialise& need) {
      if (options.run_inputs) continue;
      imported.waiting_for = need.reason;
      return imported;
    }
  }
}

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
      survey_.nodes.push_back(
          {label_of(node), qualified_op(node), node.inputs, node.outputs, is_supported(node, opsets)});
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

Survey survey(const ModelSource& source, const ImportOptions& options) {
  return Surveyor(read_model(source), options).survey();
}

std::vector<SupportedOperator> list_operators() {
  std::vector<SupportedOperator> operators;
  for (const auto& [key, versions] : builtin_converters().all()) {
    const auto& [domain, name] = key;
    operators.push_back(
        {domain.empty() ? "ai.onnx" : domain, name, fmt::format(" (from opset {})", versions.begin()->first)});
  }
  return operators;
}

}  // namespace
}  // namespace ferrule::onnx

/// An ONNX file has no signature, so this takes whatever the others leave.
ferrule::Importer ferrule::onnx_importer() {
  return {.name = "onnx",
          .priority = Importer::Priority::Fallback,
          .probe = [](const ModelSource&) { return true; },
          .read = ffi::Function::typed(onnx::import_model),
          .survey = onnx::survey,
          .operators = onnx::list_operators};
}
