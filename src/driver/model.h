#pragma once

#include "driver/offload.h"
#include "driver/source_files.h"
#include "runtime/model.h"

namespace ferrule::driver {

class CachingCompiler;

/// A model that is compiled when it is loaded, unless that takes the value of an input, and again for inputs that
/// break what the compiler assumed. Any number of threads may use it at once.
class Model : public runtime::Model {
 public:
  /// From a model's file or program text, or from a .frl file, for which nothing is ever compiled. For precision
  /// "auto" the options must have their `choice`.
  Model(const ModelSource& source, Options options);
  ~Model() override;

  /// Refuses to write over a file that the model is compiled from.
  void save(const std::filesystem::path& path) const override;
  /// Throws an input error if `path` is such a file.
  void refuse_overwriting(const std::filesystem::path& path) const;

  bool is_precompiled() const { return !compiler_; }
  /// Of the contents of its files. It is empty for a .frl file.
  std::string source_digest() const;
  /// How many variants this process has compiled for it. Those found in the disk cache do not count.
  int compiles() const;
  /// What precision "auto" chose. Null for any other, and for a .frl file.
  const precision::PrecisionChoice* precision_choice() const { return choice_.get(); }
  /// How many engines its backends have built.
  int64_t engine_builds() const { return engine_builds_.count(); }

 private:
  /// What a model has when it is loaded.
  struct Start;

  static Start start(const ModelSource& source, Options options);
  explicit Model(Start start);

  runtime::Builds compile_for(std::span<const ffi::Any> inputs) const override;

  std::unique_ptr<CachingCompiler> compiler_;
  bool may_recompile_;
  std::shared_ptr<const precision::PrecisionChoice> choice_;
  mutable EngineBuilds engine_builds_;
};

}  // namespace ferrule::driver
