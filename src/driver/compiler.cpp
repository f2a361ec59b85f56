#include "driver/compiler.h"

#include <algorithm>

#include "driver/builtins.h"
#include "driver/decoder_options.h"
#include "driver/interface.h"
#include "driver/pipeline.h"
#include "driver/source_files.h"
#include "importers/importer.h"
#include "runtime/distinct_weights.h"

namespace ferrule::driver {
namespace {

using runtime::Port;

std::map<std::string, ffi::Any> by_name(std::span<const Port> ports, std::span<const ffi::Any> inputs) {
  std::map<std::string, ffi::Any> named;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!inputs[i].is_none()) named.emplace(ports[i].name, inputs[i]);
  }
  return named;
}

runtime::Builds compile_for_each_target(const ImportedModel& model, std::span<const Port> ports,
                                        const Options& options) {
  runtime::Builds builds;
  const std::vector<Target> targets = targets_of(options);
  for (const Target& target : targets) {
    Options for_target = options;
    for_target.target = target.name;
    // The files of several would overwrite each other.
    const Dump dump = &target == &targets.back() ? Dump() : Dump::none();
    builds.push_back(compile(model, ports, for_target, threads_of(options), {}, dump));
    if (builds.size() > 1) runtime::DistinctWeights().share(builds);
  }
  return builds;
}

ImportedModel read_model(const ModelSource& source, const Options& options, const ImportOptions& importing) {
  return with_decoder_options(importer_for(registry(), source).read.call<ImportedModel>(source, importing), options);
}

}  // namespace

ImportOptions import_options(const Options& options) {
  return {.shapes = options.shapes,
          .seed = options.seed,
          .operators = plugin_api::custom_operators(registry(), options.kernels),
          .fetch = options.fetch.value_or(std::vector<std::string>())};
}

ImportedModel import_model(const ModelSource& source, const Options& options) {
  return read_model(source, options, import_options(options));
}

ImportedModel import_variant(const ModelSource& source, const Options& options, std::span<const Port> ports,
                             std::span<const ffi::Any> inputs) {
  ImportOptions importing = import_options(options);
  importing.run_inputs = by_name(ports, inputs);
  ImportedModel imported = read_model(source, options, importing);
  if (!imported.program) throw unsupported_error("the model cannot be compiled: {}", imported.waiting_for);
  // Some assumptions are the model's own rules, which no variant lifts.
  const std::vector<runtime::Guard> guards = guards_of(imported, ports);
  if (const runtime::Guard* broken = runtime::first_broken(guards, inputs))
    throw runtime::guard_error(*broken, ports, inputs);
  return imported;
}

runtime::Bundle compile_model(const ModelSource& source, const Options& options) {
  const ImportedModel imported = import_model(source, options);
  runtime::Bundle bundle{.signature = {.inputs = input_ports(imported, options), .metadata = imported.metadata}};
  if (imported.program) {
    bundle.variants.push_back(compile_for_each_target(imported, bundle.signature.inputs, options));
    bundle.signature.outputs = bundle.variants.front().front().description.outputs;
  } else {
    bundle.waiting_for = imported.waiting_for;
    bundle.signature.outputs = declared_output_ports(imported, options);
  }
  return bundle;
}

runtime::Bundle compile_to_save(const ModelSource& source, const Options& options) {
  if (is_precompiled(source)) {
    throw input_error("\"{}\" is already compiled", source.path.native())
        .with_help("give the model that it was made from");
  }
  check(options);
  return compile_model(source, options);
}

runtime::Builds compile_variant(const ModelSource& source, const Options& options, std::span<const Port> ports,
                                std::span<const ffi::Any> inputs) {
  try {
    return compile_for_each_target(import_variant(source, options, ports, inputs), ports, options);
  } catch (const Error& error) {
    // The model was sound until it met these inputs.
    if (error.kind() == ErrorKind::Model) throw Error(ErrorKind::Input, error.what());
    throw;
  }
}

void add_variant(runtime::Bundle& bundle, const ModelSource& source, const Options& options,
                 std::span<ffi::Any> inputs) {
  runtime::conform_inputs(bundle.signature.inputs, inputs);
  const auto is_for_inputs = [&](const runtime::Builds& builds) { return runtime::serves(builds.front(), inputs); };
  if (std::ranges::any_of(bundle.variants, is_for_inputs)) return;
  bundle.variants.push_back(compile_variant(source, options, bundle.signature.inputs, inputs));
  runtime::DistinctWeights weights;
  for (runtime::Builds& builds : bundle.variants) weights.share(builds);
}

}  // namespace ferrule::driver
