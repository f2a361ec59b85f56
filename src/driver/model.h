#pragma once

#include <atomic>

#include "driver/options.h"
#include "runtime/model.h"

namespace ferrule::driver {

ModelSource source_from_file(const std::filesystem::path& file_or_folder);

/// A model that is compiled when it is loaded, unless that takes the value of an input, and again for inputs that
/// break what the compiler assumed. Any number of threads may use it at once.
class Model : public runtime::Model {
 public:
  /// From a model's file or program text, or from a .frl file, for which nothing is ever compiled.
  Model(ModelSource source, Options options);

  bool is_precompiled() const { return !source_; }
  /// How many variants this process has compiled for it.
  int compiles() const { return compiles_; }

 private:
  /// What a model has when it is loaded.
  struct Start {
    runtime::Bundle bundle;
    std::optional<ModelSource> source;
    Options options;
    int compiles = 0;
  };

  static Start start(ModelSource source, Options options);
  explicit Model(Start start);

  runtime::Builds compile_for(std::span<const ffi::Any> inputs) const override;

  std::optional<ModelSource> source_;
  Options options_;
  mutable std::atomic<int> compiles_;
};

}  // namespace ferrule::driver
