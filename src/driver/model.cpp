#include "driver/model.h"

#include "base/mapped_file.h"
#include "driver/formats.h"
#include "driver/interface.h"
#include "driver/pipeline.h"
#include "importers/paddle/import.h"
#include "runtime/thread_pool.h"

namespace ferrule::driver {
namespace {

void require_runnable(const std::string& target) {
  if (can_run(target_named(target))) return;
  throw unsupported_error("this machine cannot run code for the target \"{}\"", target)
      .with_help("use the target \"host\"");
}

std::map<std::string, ffi::Any> by_name(std::span<const runtime::Port> ports, std::span<const ffi::Any> inputs) {
  std::map<std::string, ffi::Any> named;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!inputs[i].is_none()) named.emplace(ports[i].name, inputs[i]);
  }
  return named;
}

}  // namespace

ModelSource source_from_file(const std::filesystem::path& file_or_folder) {
  const std::filesystem::path path = paddle::program_path(file_or_folder);

  // Files beside it may be read by a later compile, when the working directory has changed.
  ModelSource source{.path = path.empty() ? path : std::filesystem::absolute(path)};
  const std::shared_ptr<const MappedFile> file = source.files->open(source.path);
  source.bytes = file->text();
  source.owner = file;
  return source;
}

Model::Model(ModelSource source, Options options) : source_(std::move(source)), options_(std::move(options)) {
  check(options_);
  require_runnable(options_.target);
  threads_ = options_.threads ? *options_.threads : runtime::default_threads();

  const ImportedModel imported = import_model(source_, options_);
  inputs_ = input_ports(imported, options_);
  metadata_ = imported.metadata;
  if (imported.program) {
    variants_.set_main(compile(imported, inputs_, options_, threads_), threads_);
    outputs_ = variants_.main()->description().outputs;
  } else if (options_.recompile) {
    outputs_ = declared_output_ports(imported, options_);
  } else {
    throw input_error("the model cannot be compiled before it is run: {}", imported.waiting_for)
        .with_help("leave the option recompile on");
  }
}

Variant Model::variant_for(std::span<ffi::Any> inputs) const {
  runtime::conform_inputs(inputs_, inputs);
  if (Variant variant = variants_.find(inputs)) return variant;
  if (!options_.recompile) {
    const runtime::Guard* broken = runtime::first_broken(variants_.main()->description().guards, inputs);
    throw runtime::guard_error(*broken, inputs_, inputs)
        .with_help("turn the option recompile on to compile for such inputs");
  }
  const std::scoped_lock lock(compile_mutex_);
  if (Variant variant = variants_.find(inputs)) return variant;
  return variants_.add(compile_for(inputs), threads_);
}

runtime::Artifact Model::compile_for(std::span<const ffi::Any> inputs) const {
  source_.files->require_unchanged();
  try {
    const ImportedModel imported = import_model(source_, options_, by_name(inputs_, inputs));
    if (!imported.program) throw unsupported_error("the model cannot be compiled: {}", imported.waiting_for);
    // Some assumptions are the model's own rules, which no variant lifts.
    const std::vector<runtime::Guard> guards = guards_of(imported, inputs_);
    if (const runtime::Guard* broken = runtime::first_broken(guards, inputs)) {
      throw runtime::guard_error(*broken, inputs_, inputs);
    }
    return compile(imported, inputs_, options_, threads_);
  } catch (const Error& error) {
    // The model was sound until it met these inputs.
    if (error.kind() == ErrorKind::Model) throw Error(ErrorKind::Input, error.what());
    throw;
  }
}

}  // namespace ferrule::driver
