#include "importers/importer.h"

#include "importers/onnx/fetching.h"
#include "importers/onnx/graph_importer.h"
#include "importers/onnx/ports.h"
#include "importers/onnx/reader.h"
#include "importers/onnx/support_check.h"
#include "importers/onnx/survey.h"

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
  check_support(model, builtin_converters(), options);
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
          .read = onnx::import_model,
          .survey = onnx::survey,
          .operators = onnx::list_operators};
}
