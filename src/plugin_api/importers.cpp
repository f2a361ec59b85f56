// The functions through which a plugin adds a file format.
#include <algorithm>

#include "base/lists.h"
#include "graph/verify.h"
#include "importers/common/common.h"
#include "importers/importer.h"
#include "plugin_api/handles.h"
#include "plugin_api/plugins.h"
#include "plugin_api/versions.h"

namespace ferrule::plugin_api {

struct PluginImport {
  const ModelSource& source;
  const ImportOptions& options;
  std::map<std::string, Dim> sizes_by_name;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  Values outputs;
};

namespace {

constexpr size_t probed_bytes = 4096;

/// A copy, since the plugin may keep it after the file has changed.
Tensor byte_tensor(std::string_view bytes) {
  const Tensor tensor = Tensor::allocate(DType::U8, {std::ssize(bytes)});
  std::ranges::copy(bytes, reinterpret_cast<char*>(tensor.mutable_data()));
  return tensor;
}

PluginImport& import_of(const BuilderHandle& builder) {
  builder.scope->require_open();
  if (builder.scope->import == nullptr) throw input_error("only the builder of an importer can do this");
  return *builder.scope->import;
}

/// Files that are read this way count in the cache's key, and cannot be written over by `save`.
Tensor read_model_file(const BuilderHandle& builder, const std::optional<std::string>& name) {
  const ModelSource& source = import_of(builder).source;
  if (!name) return byte_tensor(source.bytes);
  if (source.path.empty()) throw input_error("a model that is given as bytes has no folder for \"{}\" to be in", *name);
  const std::filesystem::path relative = std::filesystem::path(*name).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
    throw model_error("the file \"{}\" is outside the model's folder", *name);
  }
  return byte_tensor(source.files->open(source.path.parent_path() / relative)->text());
}

/// From a number, a name that axes of one size share, or none for any size.
Dim declared_size(const BuilderHandle& builder, const std::string& input, size_t axis, const ffi::Any& size) {
  PluginImport& import = import_of(builder);
  if (size.tag() == FERRULE_INT) {
    const int64_t fixed = size.integer();
    if (fixed < 0 || fixed > SizeRange().max)
      throw model_error("the input \"{}\" cannot have the size {}", input, fixed);
    return input_size(*builder.get(), input, axis, {fixed, fixed});
  }
  const std::string name = size.is_none() ? "" : size.string();
  Dim unnamed;
  Dim& shared = name.empty() ? unnamed : import.sizes_by_name[name];
  if (shared.defined()) return shared;
  const auto given = import.options.shapes.find(input);
  const bool is_given = given != import.options.shapes.end() && axis < given->second.size() && given->second[axis];
  return shared = input_size(*builder.get(), input, axis, is_given ? *given->second[axis] : SizeRange(), name);
}

void claim_name(std::vector<std::string>& names, const std::string& name, std::string_view role) {
  if (name.empty() || is_listed(names, name)) throw model_error("each {} needs a name of its own", role);
  names.push_back(name);
}

ffi::Any add_input(const BuilderHandle& builder, const std::string& name, const std::string& dtype,
                   const ffi::Any& sizes) {
  PluginImport& import = import_of(builder);
  const std::optional<DType> known = dtype_named(dtype);
  if (!known || *known == DType::Handle) throw input_error("\"{}\" is not an element type", dtype);
  if (sizes.items().size() > max_rank)
    throw unsupported_error("the input \"{}\" has more than {} axes", name, max_rank);
  TensorType type{*known};
  for (const ffi::Any& size : sizes.items())
    type.shape.push_back(declared_size(builder, name, type.shape.size(), size));
  claim_name(import.input_names, name, "input");
  return ffi::pack(ValueHandle{{builder.scope, builder.get()->add_input(name, type)}});
}

void add_output(const BuilderHandle& builder, const std::string& name, const ffi::Any& handle) {
  PluginImport& import = import_of(builder);
  const Value value = value_from(handle, builder.scope);
  claim_name(import.output_names, name, "output");
  import.outputs.push_back(value);
}

void start_node(const BuilderHandle& builder, const std::string& name, const std::string& op) {
  import_of(builder);
  std::vector<SourceNode>& sources = builder.get()->info().sources;
  check_node_count(std::ssize(sources) + 1);
  builder.get()->set_origin({static_cast<int>(sources.size())});
  sources.push_back({name, op});
}

ImportedModel import_with(const ffi::Function& read, const ModelSource& source, const ImportOptions& options) try {
  GraphBuilder graph;
  PluginImport import{source, options};
  lend_builder(graph, graph.info(), [&](const BuilderHandle& builder) {
    builder.scope->import = &import;
    read.call(builder, source.path.filename().native());
    return ffi::Any();
  });
  if (import.outputs.empty()) throw model_error("it has no outputs");
  const Program program = graph.finish(std::move(import.outputs), std::move(import.output_names));
  verify_program(program);
  return model_of(program);
} catch (const Error& error) {
  throw source.naming_file(error);
}

void add_importer(ffi::Registry& registry, const std::string& name, const ffi::Function& probe,
                  const ffi::Function& read, bool may_override) {
  if (name.empty()) throw input_error("an importer needs a name");
  Importer importer{.name = name, .priority = Importer::Priority::Plugin, .reads_file_name = true};
  importer.probe = [name, probe](const ModelSource& source) {
    try {
      return probe.call<bool>(source.path.filename().native(), byte_tensor(source.bytes.substr(0, probed_bytes)));
    } catch (const Error& error) {
      throw error.at(fmt::format("the probe of the importer \"{}\"", name));
    }
  };
  const auto import = [read](const ModelSource& source, const ImportOptions& options) {
    return import_with(read, source, options);
  };
  importer.read = with_version(ffi::Function::typed(import), version_of(read));
  importer.add_to(registry, if_present(may_override));
}

}  // namespace

void add_importer_functions(ffi::Registry& registry) {
  registry.add("importing.read_file", read_model_file);
  registry.add("importing.add_input", add_input);
  registry.add("importing.add_output", add_output);
  registry.add("importing.start_node", start_node);
  registry.add("plugin.add_importer",
               [&registry](const std::string& name, const ffi::Function& probe, const ffi::Function& read,
                           bool may_override) { add_importer(registry, name, probe, read, may_override); });
}

}  // namespace ferrule::plugin_api
