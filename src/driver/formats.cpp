#include "driver/formats.h"

#include <algorithm>

#include "base/wrong_format.h"
#include "driver/builtins.h"
#include "driver/kernels.h"
#include "graph/text/text.h"
#include "importers/limits.h"
#include "importers/onnx/fetching.h"
#include "importers/paddle/import.h"
#include "loop/printer.h"
#include "ops/ops.h"

namespace ferrule::driver {
namespace {

/// Program text has a line that starts with "def ". An ONNX file has control characters among its first bytes.
bool is_program_text(std::string_view bytes) {
  const auto is_control = [](unsigned char byte) { return byte < ' ' && byte != '\n' && byte != '\r' && byte != '\t'; };
  if (std::ranges::any_of(bytes.substr(0, 256), is_control)) return false;
  return bytes.starts_with("def ") || bytes.find("\ndef ") != std::string_view::npos;
}

std::string importer_for(const ModelSource& source) {
  try {
    refuse_wrong_format(source.bytes, "a model that Ferrule can read");
  } catch (const Error& error) {
    throw source.path.empty() ? error : error.at(source.path.string());
  }
  if (paddle::is_program(source)) return "importer.paddle";
  return is_program_text(source.bytes) ? "importer.text" : "importer.onnx";
}

DeclaredPort declare(const std::string& name, const TensorType& type) {
  std::vector<DeclaredAxis> shape;
  for (const Dim& dim : type.shape) shape.push_back({dim.integer(), dim.integer() ? "" : loop::to_string(dim)});
  return {name, type.dtype, std::move(shape)};
}

}  // namespace

ImportedModel import_model(const ModelSource& source, const Options& options,
                           std::optional<std::map<std::string, ffi::Any>> run_inputs) {
  const std::string importer = importer_for(source);
  const ImportOptions importing{options.shapes, std::move(run_inputs), options.seed, custom_operators(options)};
  if (options.fetch && importer == "importer.onnx") return onnx::import_for_fetching(source, importing, *options.fetch);
  return registry().get(importer).call<ImportedModel>(source, importing);
}

ImportedModel import_text(const ModelSource& source, const ImportOptions& /*options*/) {
  check_node_count(std::ranges::count(source.bytes, '\n'));
  const Program program = parse_program(source.bytes, ops::builtin_ops());
  ImportedModel model{.metadata = program.info().metadata, .program = program};
  for (const Value input : program.inputs()) model.inputs.push_back(declare(input.name(), input.type()));
  for (size_t i = 0; i < program.outputs().size(); ++i) {
    model.outputs.push_back(declare(program.output_names()[i], program.outputs()[i].type()));
  }
  return model;
}

}  // namespace ferrule::driver
