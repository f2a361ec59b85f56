#include "importers/importer.h"

#include <algorithm>

#include "base/wrong_format.h"
#include "graph/text/text.h"
#include "importers/common/common.h"
#include "loop/printer.h"
#include "ops/ops.h"

namespace ferrule {
namespace {

const std::string read_prefix = "importer.";
const std::string record_prefix = "importer_record.";

/// Program text has a line that starts with "def ". An ONNX file has control characters among its first bytes.
bool is_program_text(const ModelSource& source) {
  const auto is_control = [](unsigned char byte) { return byte < ' ' && byte != '\n' && byte != '\r' && byte != '\t'; };
  if (std::ranges::any_of(source.bytes.substr(0, 256), is_control)) return false;
  return source.bytes.starts_with("def ") || source.bytes.find("\ndef ") != std::string_view::npos;
}

/// Such a program means just what it says, so the options do not change it.
ImportedModel read_program_text(const ModelSource& source, const ImportOptions& /*options*/) {
  check_node_count(std::ranges::count(source.bytes, '\n'));
  return model_of(parse_program(source.bytes, ops::builtin_ops()));
}

DeclaredPort port_of_type(const std::string& name, const TensorType& type) {
  std::vector<DeclaredAxis> shape;
  for (const Dim& dim : type.shape) shape.push_back({dim.integer(), dim.integer() ? "" : loop::to_string(dim)});
  return {name, type.dtype, std::move(shape)};
}

}  // namespace

void Importer::add_to(ffi::Registry& registry, ffi::Registry::IfPresent if_present) const {
  registry.add(read_prefix + name, read, if_present);
  registry.add(record_prefix + name, [record = *this] { return record; }, ffi::Registry::IfPresent::Override);
}

void add_builtin_importers(ffi::Registry& registry) {
  const Importer text{"text", Importer::Priority::Likely, false, is_program_text,
                      ffi::Function::typed(read_program_text)};
  for (const Importer& importer : {aten_importer(), onnx_importer(), paddle_importer(), text})
    importer.add_to(registry);
}

std::vector<Importer> importers_in(const ffi::Registry& registry) {
  std::vector<Importer> importers;
  for (const std::string& name : registry.names(record_prefix)) {
    // A user may have replaced or removed either.
    const ffi::Function record = registry.find(record_prefix + name);
    const ffi::Function read = registry.find(read_prefix + name);
    if (record && read) importers.emplace_back(record.call<Importer>()).read = read;
  }
  std::ranges::stable_sort(importers, {}, &Importer::priority);
  return importers;
}

Importer importer_for(const ffi::Registry& registry, const ModelSource& source) try {
  const std::vector<Importer> importers = importers_in(registry);
  const auto found = std::ranges::find_if(importers, [&](const Importer& importer) { return importer.probe(source); });
  if (found == importers.end() || found->priority >= Importer::Priority::Likely) {
    refuse_wrong_format(source.bytes, "a model that Ferrule can read");
  }
  if (found == importers.end()) throw model_error("no importer accepts it");
  return *found;
} catch (const Error& error) {
  throw source.naming_file(error);
}

std::vector<SupportedOperator> supported_operators(const ffi::Registry& registry) {
  std::vector<SupportedOperator> operators;
  std::vector<Importer> importers = importers_in(registry);
  std::ranges::sort(importers, {}, &Importer::name);
  for (const Importer& importer : importers) {
    if (importer.operators) std::ranges::move(importer.operators(), std::back_inserter(operators));
  }
  return operators;
}

ImportedModel model_of(const Program& program) {
  ImportedModel model{.metadata = program.info().metadata, .program = program};
  for (const Value input : program.inputs()) model.inputs.push_back(port_of_type(input.name(), input.type()));
  for (size_t i = 0; i < program.outputs().size(); ++i) {
    model.outputs.push_back(port_of_type(program.output_names()[i], program.outputs()[i].type()));
  }
  return model;
}

}  // namespace ferrule
