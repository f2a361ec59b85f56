#include "driver/precompiled.h"

namespace ferrule::driver {
namespace {

void refuse_compiler_options(const Options& options) {
  const Options usual;
  const std::pair<std::string_view, bool> is_set[] = {
      {"shapes", !options.shapes.empty()},
      {"fetch", options.fetch.has_value()},
      {"target", options.target != usual.target},
      {"passes", options.passes.has_value()},
      {"disable_passes", !options.disable_passes.empty()},
      {"seed", options.seed.has_value()},
      {"kernels", !options.kernels.empty()},
      {"precision", options.precision != usual.precision},
      {"keep_float32", !options.keep_float32.empty()},
      {"samples", !options.samples.empty()},
      {"tolerance", options.tolerance.has_value()},
      {"backends", !options.backends.empty()},
      {"min_subgraph_size", options.min_subgraph_size != usual.min_subgraph_size},
      {"keep_native", !options.keep_native.empty()},
      {"strict", options.strict},
      {"backend_options", !options.backend_options.empty()},
      {"cache", !options.cache || !options.cache_folder.empty()},
  };
  for (const auto& [name, is_given] : is_set) {
    if (!is_given) continue;
    throw input_error("the option {} does not apply to a .frl file, which is already compiled", name)
        .with_help(
            "give it when compiling the original model; a .frl takes threads, memory_limit, map_weights, "
            "recompile and plugins");
  }
}

}  // namespace

bool is_precompiled(const ModelSource& source) {
  return runtime::is_frl(source.bytes) || source.path.extension() == ".frl";
}

runtime::WeightStorage weight_storage(const Options& options) {
  return options.map_weights ? runtime::WeightStorage::Mapped : runtime::WeightStorage::Copied;
}

runtime::Bundle read_precompiled(const ModelSource& source, const Options& options) {
  refuse_compiler_options(options);
  return source.path.empty() ? runtime::read_frl_bytes(source.bytes, source.owner)
                             : runtime::read_frl(source.path, weight_storage(options));
}

}  // namespace ferrule::driver
