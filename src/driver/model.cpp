#include "driver/model.h"

#include "cache/keys.h"
#include "driver/caching_compiler.h"
#include "driver/source_files.h"
#include "driver/this_gpu.h"

namespace ferrule::driver {

struct Model::Start {
  runtime::Settings settings;
  bool may_recompile;
  std::unique_ptr<CachingCompiler> compiler;
  runtime::Bundle bundle;
  std::shared_ptr<const precision::PrecisionChoice> choice;
};

Model::Start Model::start(const ModelSource& source, Options options) {
  Start start{{threads_of(options), options.memory_limit}, options.recompile};
  if (driver::is_precompiled(source)) {
    start.bundle = read_precompiled(source, options);
    return start;
  }
  add_target_of_this_gpu(options);
  check(options);
  require_runnable(options);
  require_backends(options);
  start.choice = options.choice;
  start.compiler = std::make_unique<CachingCompiler>(source, std::move(options));
  start.bundle = start.compiler->compile_model();
  if (start.bundle.variants.empty() && !start.may_recompile) {
    throw input_error("the model cannot be compiled before it is run: {}", start.bundle.waiting_for)
        .with_help("leave the option recompile on");
  }
  return start;
}

Model::Model(const ModelSource& source, Options options)
    : Model(reading(source, [&] { return start(source, std::move(options)); })) {}

Model::Model(Start start)
    : runtime::Model(std::move(start.bundle), start.settings),
      compiler_(std::move(start.compiler)),
      may_recompile_(start.may_recompile),
      choice_(std::move(start.choice)) {
  if (const runtime::Variant first = representative()) engine_builds_.watch(first->artifact());
}

Model::~Model() = default;

void Model::save(const std::filesystem::path& path) const {
  refuse_overwriting(path);
  runtime::Model::save(path);
}

void Model::refuse_overwriting(const std::filesystem::path& path) const {
  if (compiler_) driver::refuse_overwriting(compiler_->source(), compiler_->options(), path);
}

std::string Model::source_digest() const { return compiler_ ? cache::source_digest(compiler_->source()) : ""; }

int Model::compiles() const { return compiler_ ? compiler_->compiles() : 0; }

runtime::Builds Model::compile_for(std::span<const ffi::Any> inputs) const {
  if (is_precompiled()) return runtime::Model::compile_for(inputs);
  if (!may_recompile_) throw miss_error(inputs).with_help("turn the option recompile on to compile for such inputs");
  runtime::Builds builds =
      reading(compiler_->source(), [&] { return compiler_->compile_variant(loaded_bundle(), inputs); });
  for (const runtime::Artifact& artifact : builds) engine_builds_.watch(artifact);
  return builds;
}

}  // namespace ferrule::driver
