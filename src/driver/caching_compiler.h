#pragma once

#include <atomic>
#include <map>

#include "cache/folder.h"
#include "driver/options.h"
#include "runtime/bundle.h"

namespace ferrule::driver {

/// Null if the options turn the disk cache off, or it cannot be used.
std::unique_ptr<cache::CacheFolder> open_cache(const Options& options);

/// Compiles one model as driver/compiler.h does, unless the disk cache has the result. Nothing but the time and
/// `compiles` tells the two apart. One call may run at a time.
///
/// Which data files a model reads is known only once it has been imported. So their names are a record under the key of
/// the rest, and the entry's key adds their contents.
class CachingCompiler {
 public:
  CachingCompiler(ModelSource source, Options options);

  const ModelSource& source() const { return source_; }
  const Options& options() const { return options_; }
  /// How many variants have been compiled, and not found.
  int compiles() const { return compiles_; }

  /// Call it first, and once.
  runtime::Bundle compile_model();
  /// `model` is what it has so far.
  runtime::Builds compile_variant(runtime::Bundle model, std::span<const ffi::Any> inputs);

 private:
  /// Null if the cache is off, or no longer fits the model.
  std::unique_ptr<cache::CacheFolder> open_folder() const;
  std::string entry_key(const std::vector<std::string>& data_files);
  std::optional<runtime::Bundle> read();
  void write(runtime::Bundle bundle);

  ModelSource source_;
  Options options_;
  std::atomic<int> compiles_ = 0;

  std::optional<std::string> extensions_;  ///< Their digest when the model was loaded.
  std::string key_;                        ///< Of all but the data files. Empty when nothing is cached.
  std::map<std::string, std::string> data_digests_;
  /// Whether the model is compiled when it is loaded. That variant then comes first in the entry.
  bool has_main_ = true;
};

}  // namespace ferrule::driver
