#include "driver/model.h"

#include <algorithm>

#include "base/mapped_file.h"
#include "driver/compiler.h"
#include "driver/precompiled.h"
#include "importers/paddle/import.h"

namespace ferrule::driver {
namespace {

void require_runnable(const Options& options) {
  if (std::ranges::any_of(targets_of(options), can_run)) return;
  throw unsupported_error("this machine cannot run code for the target \"{}\"", options.target)
      .with_help("use the target \"host\", or write a file for another machine with `ferrule compile`");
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

Model::Start Model::start(ModelSource source, Options options) {
  check(options);
  if (driver::is_precompiled(source)) return {read_precompiled(source, options), std::nullopt, std::move(options)};
  require_runnable(options);
  runtime::Bundle bundle = compile_model(source, options);
  if (bundle.variants.empty() && !options.recompile) {
    throw input_error("the model cannot be compiled before it is run: {}", bundle.waiting_for)
        .with_help("leave the option recompile on");
  }
  const auto compiles = static_cast<int>(bundle.variants.size());
  return {std::move(bundle), std::move(source), std::move(options), compiles};
}

Model::Model(ModelSource source, Options options) : Model(start(std::move(source), std::move(options))) {}

Model::Model(Start start)
    : runtime::Model(std::move(start.bundle), {threads_of(start.options), start.options.memory_limit}),
      source_(std::move(start.source)),
      options_(std::move(start.options)),
      compiles_(start.compiles) {}

runtime::Builds Model::compile_for(std::span<const ffi::Any> inputs) const {
  if (is_precompiled()) return runtime::Model::compile_for(inputs);
  if (!options_.recompile)
    throw miss_error(inputs).with_help("turn the option recompile on to compile for such inputs");
  runtime::Builds builds = compile_variant(*source_, options_, this->inputs(), inputs);
  ++compiles_;
  return builds;
}

}  // namespace ferrule::driver
