#include "importers/onnx/import.h"

#include "ffi/registry.h"
#include "importers/onnx/fetching.h"
#include "importers/onnx/graph_importer.h"
#include "importers/onnx/ports.h"
#include "importers/onnx/reader.h"
#include "importers/onnx/support_check.h"

namespace ferrule::onnx {
namespace {

ImportedModel with_program(ImportedModel imported, const Model& model, std::span<const GraphNode> taken_out,
                           std::span<const std::string> fetch, const ImportOptions& options,
                           Specialisation& specialisation) {
  GraphBuilder graph;
  graph.info().metadata = model.metadata;
  specialisation.start_program();
  Items inputs = add_inputs(model.graph, options, specialisation, graph, imported);
  const Items results =
      GraphImporter(model, options, specialisation, graph).import_main_graph(std::move(inputs), fetch);
  for (const GraphNode& node : taken_out) graph.info().sources.push_back({label_of(node), node.op});
  add_outputs(results, graph, imported);
  return imported;
}

}  // namespace

ImportedModel import_for_fetching(const ModelSource& source, const ImportOptions& options,
                                  std::span<const std::string> fetch) {
  Model model = read_model(source);
  const std::vector<GraphNode> taken_out = release_unneeded_inputs(model.graph, fetch);
  check_support(model, builtin_converters(), options);
  ImportedModel imported{.metadata = model.metadata};
  declare_ports(model.graph, options, imported);

  for (Specialisation specialisation;;) {
    try {
      return with_program(imported, model, taken_out, fetch, options, specialisation);
    } catch (const MustSpecialise& need) {
      if (options.run_inputs) continue;
      imported.waiting_for = need.reason;
      return imported;
    }
  }
}

ImportedModel import_model(const ModelSource& source, const ImportOptions& options) {
  return import_for_fetching(source, options, {});
}

void add_importer(ffi::Registry& registry) { registry.add("importer.onnx", &import_model); }

std::vector<SupportedOperator> supported_operators() {
  std::vector<SupportedOperator> operators;
  for (const auto& [key, versions] : builtin_converters().all()) {
    operators.push_back({key.first, key.second, versions.begin()->first});
  }
  return operators;
}

}  // namespace ferrule::onnx
