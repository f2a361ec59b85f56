#include "driver/cache/keys.h"

#include <bit>

#include "base/error.h"
#include "driver/cache/digest.h"
#include "driver/compiler.h"
#include "driver/tuning/choice.h"
#include "os/guard_pages.h"

namespace ferrule::driver {
namespace {

void add_target(Digest& digest, const Target& target) {
  digest.add(target.name, target.triple, target.cpu, target.features, target.l1_bytes, target.l2_bytes);
  // FERRULE_SCHEDULE_FOR sets these apart from the features.
  digest.add(target.vector_bytes, target.vector_registers, static_cast<int>(target.byte_dot), target.has_bf16_dot);
}

void add_value(Digest& digest, const ffi::Any& value) {
  digest.add(value.tag());
  if (value.tag() == FERRULE_LIST) {
    digest.add(value.items().size());
    for (const ffi::Any& item : value.items()) add_value(digest, item);
  }
  if (value.tag() != FERRULE_TENSOR) return;
  const Tensor& tensor = value.tensor();
  digest.add(tensor.dtype(), tensor.shape());
  if (tensor.dtype() == DType::String) {
    for (int64_t i = 0; i < tensor.size(); ++i) digest.add(tensor.string_at(i));
  } else {
    digest.add(std::string_view(reinterpret_cast<const char*>(tensor.data()), tensor.bytes()));
  }
}

}  // namespace

std::string platform_digest() {
  Digest digest;
  add_target(digest, target_named("host"));
  return digest.add(build_digest(), has_guard_pages()).text();
}

std::string options_digest(const Options& options) {
  // A new option fails to compile here until it has been thought about.
  const auto& [shapes, fetch, target, passes, disable_passes, threads, recompile, seed, kernels, precision,
               keep_float32, samples, tolerance, progress, choice, backends, min_subgraph_size, keep_native, strict,
               backend_options, cache, cache_folder, memory_limit, map_weights] = options;
  Digest digest;
  digest.add(fetch, target, passes, disable_passes, seed, precision, keep_float32);
  digest.add(std::bit_cast<int64_t>(tolerance.value_or(0)), choice ? record_of(*choice) : "", samples.size());
  for (const NamedInputs& sample : samples) {
    digest.add(sample.size());
    for (const auto& [name, value] : sample) add_value(digest.add(name), value);
  }
  digest.add(backends, min_subgraph_size, keep_native, strict, backend_options);
  for (const Target& each : targets_of(options)) add_target(digest, each);
  digest.add(kernels.size());
  for (const KernelFile& file : kernels) digest.add(file.name, file.text);
  for (const auto& [input, ranges] : shapes) {
    digest.add(input, ranges.size());
    for (const std::optional<SizeRange>& range : ranges) {
      digest.add(range.has_value());
      if (range) digest.add(range->min, range->max, range->typical);
    }
  }
  return digest.text();
}

std::string program_digest(const ModelSource& source) {
  const MappedFile* file = MappedFile::behind(source.owner);
  return file != nullptr ? Digest().add_file(*file).text() : Digest().add(source.bytes).text();
}

std::string source_digest(const ModelSource& source) {
  Digest digest;
  source.files->read([&] {
    digest.add(program_digest(source));
    for (const std::string& name : data_files(source)) digest.add(data_file_digest(source, name));
  });
  return digest.text();
}

std::vector<std::string> data_files(const ModelSource& source) {
  std::vector<std::string> names;
  const size_t folder_length = (source.path.parent_path() / "").native().size();
  for (const std::filesystem::path& path : source.files->paths()) {
    if (path != source.path) names.push_back(path.native().substr(folder_length));
  }
  return names;
}

std::string data_file_digest(const ModelSource& source, const std::string& name) {
  if (source.path.empty()) throw input_error("a model given as bytes has no folder");
  return Digest().add_file(*source.files->open(source.path.parent_path() / name)).text();
}

}  // namespace ferrule::driver
