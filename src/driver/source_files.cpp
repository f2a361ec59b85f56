#include "driver/source_files.h"

#include "base/error.h"
#include "os/float_mode.h"

namespace ferrule::driver {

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
