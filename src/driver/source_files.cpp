#include "driver/source_files.h"

#include "base/error.h"
#include "driver/builtins.h"
#include "driver/dump.h"
#include "importers/importer.h"
#include "os/float_mode.h"

namespace ferrule::driver {

ModelSource source_from_file(const std::filesystem::path& given) {
  std::filesystem::path path = given;
  for (const Importer& importer : importers_in(registry())) path = importer.locate ? importer.locate(path) : path;

  // Files beside it may be read by a later compile, when the working directory has changed.
  ModelSource source{.path = path.empty() ? path : std::filesystem::absolute(path)};
  Dump().refuse_overwriting(source.path);
  const std::shared_ptr<const MappedFile> file = source.files->open(source.path);
  source.bytes = file->text();
  source.owner = file;
  return source;
}

bool is_precompiled(const ModelSource& source) {
  return runtime::is_frl(source.bytes) || source.path.extension() == ".frl";
}

runtime::WeightStorage weight_storage(const Options& options) {
  return options.map_weights ? runtime::WeightStorage::Mapped : runtime::WeightStorage::Copied;
}

runtime::Bundle read_precompiled(const ModelSource& source, const Options& options) {
  check_for_precompiled(options);
  return source.path.empty() ? runtime::read_frl_bytes(source.bytes, source.owner)
                             : runtime::read_frl(source.path, weight_storage(options));
}

void read_source(const ModelSource& source, FunctionRef<void()> work) {
  const DefaultFloatMode float_mode;
  source.files->read(work);
}

void refuse_overwriting(const ModelSource& source, const Options& options, const std::filesystem::path& output) {
  const auto refusal = [&](std::string_view role) {
    return input_error("\"{}\" is {}", output.native(), role).with_help("write to another file");
  };
  const auto is_output = [&](const std::filesystem::path& file) {
    std::error_code ignored;
    return std::filesystem::equivalent(file, output, ignored);
  };
  if (is_output(source.path)) throw refusal("the model itself");
  if (source.files->contains(output)) throw refusal("a part of the model");
  for (const KernelFile& script : options.kernels) {
    if (is_output(script.name)) throw refusal("one of the model's kernel scripts");
  }
}

}  // namespace ferrule::driver
