#include "driver/caching_compiler.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/lists.h"
#include "cache/digest.h"
#include "cache/folder.h"
#include "cache/keys.h"
#include "driver/builtins.h"
#include "driver/compiler.h"
#include "driver/dump.h"
#include "driver/source_files.h"
#include "importers/importer.h"
#include "os/fork.h"
#include "runtime/variants.h"

namespace ferrule::driver {
namespace {

using namespace cache;

/// An engine of a backend lives only in this process, and a dump has to see the compile.
bool may_cache(const Options& options) {
  const auto is_native = [](const std::string& backend) { return backend == "native"; };
  return options.cache && std::ranges::all_of(options.backends, is_native) && !Dump();
}

std::string importer_key(const ModelSource& source) {
  const Importer importer = importer_for(registry(), source);
  return importer.name + " " + (importer.reads_file_name ? source.path.filename().native() : "");
}

}  // namespace

std::unique_ptr<CacheFolder> open_cache(const Options& options) {
  return options.cache ? CacheFolder::open(options.cache_folder) : nullptr;
}

CachingCompiler::CachingCompiler(ModelSource source, Options options)
    : source_(std::move(source)), options_(std::move(options)) {
  if (may_cache(options_)) extensions_ = extensions_digest();
  if (!open_folder()) return;
  // A later variant goes to the same folder, wherever the working directory is by then.
  std::error_code ignored;
  if (!options_.cache_folder.empty()) options_.cache_folder = std::filesystem::absolute(options_.cache_folder, ignored);
  key_ =
      Digest()
          .add(platform_digest(), extensions_, options_digest(options_), program_digest(source_), importer_key(source_))
          .text();
}

runtime::Bundle CachingCompiler::compile_model() {
  if (std::optional<runtime::Bundle> found = read()) {
    found->variants.resize(1);  // The others are looked up when they are needed.
    return std::move(*found);
  }
  runtime::Bundle bundle = driver::compile_model(source_, options_);
  has_main_ = !bundle.variants.empty();
  if (has_main_) {
    ++compiles_;
    write(bundle);
  }
  return bundle;
}

runtime::Builds CachingCompiler::compile_variant(runtime::Bundle model, std::span<const ffi::Any> inputs) {
  if (std::optional<runtime::Bundle> found = read()) {
    for (runtime::Builds& builds : found->variants) {
      if (runtime::first_broken(builds.front().description.guards, inputs) == nullptr) return std::move(builds);
    }
    model.variants = std::move(found->variants);  // Other processes may have added some.
  }
  runtime::Builds builds = driver::compile_variant(source_, options_, model.signature.inputs, inputs);
  ++compiles_;

  const size_t first_later = has_main_ ? 1 : 0;
  model.variants.insert(model.variants.begin() + static_cast<ptrdiff_t>(first_later), builds);
  model.variants.resize(std::min(model.variants.size(), first_later + runtime::Variants::capacity));
  write(std::move(model));
  return builds;
}

std::unique_ptr<CacheFolder> CachingCompiler::open_folder() const {
  return extensions_ && extensions_ == extensions_digest() ? open_cache(options_) : nullptr;
}

std::string CachingCompiler::entry_key(const std::vector<std::string>& data_files) {
  source_.files->require_unchanged();
  Digest digest;
  digest.add(key_, has_main_);
  for (const std::string& name : data_files) {
    if (!data_digests_.contains(name)) {
      std::string text = data_file_digest(source_, name);
      const ForkDelay delay;
      data_digests_.emplace(name, std::move(text));
    }
    digest.add(name, data_digests_.at(name));
  }
  return digest.text();
}

std::optional<runtime::Bundle> CachingCompiler::read() try {
  const std::unique_ptr<CacheFolder> folder = key_.empty() ? nullptr : open_folder();
  if (!folder) return std::nullopt;
  return read_entry(*folder, entry_key(split(folder->read_record(key_).value_or(""), '\0')), weight_storage(options_));
} catch (const Error&) {
  return std::nullopt;  // A file is missing or has changed, which the compile will explain.
}

void CachingCompiler::write(runtime::Bundle bundle) try {
  const std::unique_ptr<CacheFolder> folder = key_.empty() || source_.files->has_missed_one() ? nullptr : open_folder();
  if (!folder) {
    key_.clear();  // The model may now have a variant that its key does not account for.
    return;
  }
  const std::vector<std::string> names = data_files(source_);
  write_entry(*folder, entry_key(names), std::move(bundle));
  // No path holds a null.
  if (!names.empty()) folder->write_record(key_, fmt::to_string(fmt::join(names, std::string_view("\0", 1))));
} catch (const Error&) {
  key_.clear();  // A file changed during the compile.
}

}  // namespace ferrule::driver
