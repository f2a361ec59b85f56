#include "importers/importer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "importers/paddle/block_importer.h"
#include "importers/paddle/converter_table.h"
#include "importers/paddle/fetching.h"
#include "importers/paddle/input_shapes.h"
#include "importers/paddle/model.h"
#include "ops/sources.h"

namespace ferrule::paddle {
namespace {

namespace fs = std::filesystem;

bool exists_as(fs::path path, const char* extension) {
  std::error_code ignored;
  return fs::exists(path.replace_extension(extension), ignored);
}

/// A model's folder often holds settings in JSON as well.
bool looks_like_program(const fs::path& path) {
  if (path.extension() == ".pdmodel") return !exists_as(path, ".json");
  return path.extension() == ".json" &&
         (exists_as(path, ".pdiparams") || path.stem() == "inference" || path.stem() == "model");
}

fs::path program_in(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (looks_like_program(entry->path())) names.insert(entry->path().filename());
  }
  if (error) throw input_error("cannot read the folder {}: {}", folder.string(), error.message());
  if (names.size() == 1) return folder / *names.begin();
  if (names.empty()) {
    throw input_error("{} is a folder with no Paddle program (.json or .pdmodel) in it", folder.string())
        .with_help("name the model's file");
  }
  throw input_error("the folder {} holds several programs: {}", folder.string(), fmt::join(names, ", "))
      .with_help("name one of them");
}

Model parse_model(const ModelSource& source) {
  return source.path.extension() == ".pdmodel" ? read_pdmodel(source.bytes) : read_json(source.bytes);
}

/// They are in the .pdiparams file of the same name.
Weights weights_of(const Model& model, const ModelSource& source) {
  return read_weights(*source.files, fs::path(source.path).replace_extension(".pdiparams"), model.parameters);
}

Model read_model(const ModelSource& source) {
  try {
    Model model = parse_model(source);
    if (model.outputs.empty()) throw model_error("it has no outputs").with_help("export the model for inference");
    std::set<std::string> names;
    for (const Variable& input : model.inputs) {
      if (input.external_name.empty() || !names.insert(input.external_name).second) {
        throw model_error("its inputs do not all have names of their own");
      }
    }
    return model;
  } catch (const Error& error) {
    throw source.naming_file(error);
  }
}

Program make_program(const Model& model, const Weights& weights, const InputShapes& shapes,
                     std::optional<int64_t> seed) {
  GraphBuilder graph;
  Names names;
  Items values;
  for (const Shape& shape : shapes(graph)) {
    const Variable& input = model.inputs[values.size()];
    names.push_back(input.name);
    values.push_back(graph.add_input(input.external_name, {input.dtype, shape}));
  }
  for (const auto& [name, tensor] : weights) {
    names.push_back(name);
    values.push_back(ops::constant(graph, tensor));
  }

  Names results;
  Names output_names;
  for (const Variable& output : model.outputs) {
    results.push_back(output.name);
    output_names.push_back(output.external_name);
  }
  Values outputs;
  for (const Item& output : BlockImporter(model, graph, seed).import_block(model.main, names, values, results)) {
    if (!output.is_tensor())
      throw model_error("nothing computes a tensor for the output \"{}\"", output_names[outputs.size()]);
    outputs.push_back(output.value);
  }
  return graph.finish(std::move(outputs), std::move(output_names));
}

/// A folder or a .pdiparams file stands for the program that goes with it.
fs::path program_path(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return program_in(path);
  if (path.extension() != ".pdiparams") return path;
  return fs::path(path).replace_extension(exists_as(path, ".json") ? ".json" : ".pdmodel");
}

bool is_program(const ModelSource& source) {
  return source.path.extension() == ".pdmodel" || source.path.extension() == ".json" || source.bytes.starts_with('{');
}

ImportedModel import_model(const ModelSource& source, const ImportOptions& options) {
  Model model = read_model(source);
  const std::vector<Variable> all_inputs = model.inputs;
  drop_unneeded_inputs(model, options.fetch);
  check_support(model);
  if (source.path.empty() && !model.parameters.empty()) {
    throw input_error("a Paddle program that is given as bytes has no weights").with_help("give its path instead");
  }
  const Weights weights = weights_of(model, source);
  ImportedModel imported = import_with_shapes(model.inputs, all_inputs, options, [&](const InputShapes& shapes) {
    return make_program(model, weights, shapes, options.seed);
  });
  for (const Variable& output : model.outputs) imported.outputs.push_back({output.external_name, output.dtype});
  return imported;
}

DeclaredPort declare(const Variable& variable) {
  std::vector<DeclaredAxis> shape;
  for (const int64_t size : variable.shape) shape.push_back({size < 0 ? std::nullopt : std::optional(size)});
  return {variable.external_name, variable.dtype, std::move(shape)};
}

void add_nodes(Survey& survey, Format format, const Block& block) {
  for (const Operation& operation : block.operations) {
    for (const Block& inner : operation.blocks) add_nodes(survey, format, inner);
    survey.nodes.push_back({operation.label, operation.op, names_in(operation.inputs), names_in(operation.outputs),
                            builtin_converters().find(format, operation.op) != nullptr});
  }
}

Survey survey(const ModelSource& source, const ImportOptions& /*options*/) {
  const Model model = parse_model(source);
  Survey survey;
  for (const Variable& input : model.inputs) survey.model.inputs.push_back(declare(input));
  for (const Variable& output : model.outputs) survey.model.outputs.push_back({output.external_name, output.dtype});
  add_nodes(survey, model.format, model.main);
  for (const auto& [name, tensor] : weights_of(model, source)) survey.weights.push_back(tensor);
  return survey;
}

std::vector<SupportedOperator> list_operators() {
  std::vector<SupportedOperator> operators;
  for (const auto& [key, converter] : builtin_converters().all()) {
    operators.push_back({key.first == Format::Json ? "paddle.json" : "paddle.pdmodel", key.second});
  }
  return operators;
}

}  // namespace
}  // namespace ferrule::paddle

ferrule::Importer ferrule::paddle_importer() {
  return {.name = "paddle",
          .priority = Importer::Priority::Likely,
          .reads_file_name = true,
          .probe = paddle::is_program,
          .read = ffi::Function::typed(paddle::import_model),
          .locate = paddle::program_path,
          .survey = paddle::survey,
          .operators = paddle::list_operators};
}
