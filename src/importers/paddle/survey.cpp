#include "importers/survey.h"

#include "importers/paddle/converter_table.h"
#include "importers/paddle/weights.h"

namespace ferrule::paddle {
namespace {

DeclaredPort declare(const Variable& variable) {
  std::vector<DeclaredAxis> shape;
  for (const int64_t size : variable.shape) shape.push_back({size < 0 ? std::nullopt : std::optional(size)});
  return {variable.external_name, variable.dtype, std::move(shape)};
}

Names names_in(const Slots& slots) {
  Names names;
  for (const auto& [slot, variables] : slots) names.insert(names.end(), variables.begin(), variables.end());
  return names;
}

void add_nodes(Survey& survey, Format format, const Block& block) {
  for (const Operation& operation : block.operations) {
    for (const Block& inner : operation.blocks) add_nodes(survey, format, inner);
    survey.nodes.push_back({operation.label, operation.op, names_in(operation.inputs), names_in(operation.outputs),
                            builtin_converters().find(format, operation.op) != nullptr});
  }
}

}  // namespace

Survey survey(const ModelSource& source) {
  const Model model = source.path.extension() == ".pdmodel" ? read_pdmodel(source.bytes) : read_json(source.bytes);
  Survey survey;
  for (const Variable& input : model.inputs) survey.model.inputs.push_back(declare(input));
  for (const Variable& output : model.outputs) survey.model.outputs.push_back({output.external_name, output.dtype});
  add_nodes(survey, model.format, model.main);
  const std::filesystem::path weights_path = std::filesystem::path(source.path).replace_extension(".pdiparams");
  for (const auto& [name, tensor] : read_weights(*source.files, weights_path, model.parameters)) {
    survey.weights.push_back(tensor);
  }
  return survey;
}

}  // namespace ferrule::paddle
