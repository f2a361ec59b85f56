#include "driver/source_files.h"

#include "base/error.h"
#include "base/regular_file.h"

namespace ferrule::driver {
namespace {

/// A model that was given as bytes may well have been read from this file.
bool holds(const std::filesystem::path& path, std::string_view bytes) {
  return !bytes.empty() && FileStamp::of(path).size == bytes.size() && read_file(path) == bytes;
}

}  // namespace

void refuse_overwriting(const ModelSource& source, const Options& options, const std::filesystem::path& output) {
  const auto refusal = [&](std::string_view role) {
    return input_error("\"{}\" is {}", output.native(), role).with_help("write to another file");
  };
  const auto is_output = [&](const std::filesystem::path& file) {
    std::error_code ignored;
    return std::filesystem::equivalent(file, output, ignored);
  };
  if (source.path.empty() ? holds(output, source.bytes) : is_output(source.path)) throw refusal("the model itself");
  if (source.files->contains(output)) throw refusal("a part of the model");
  for (const KernelFile& script : options.kernels) {
    if (is_output(script.name)) throw refusal("one of the model's kernel scripts");
  }
}

}  // namespace ferrule::driver
