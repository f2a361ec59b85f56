#pragma once

#include "driver/options.h"
#include "driver/variants.h"

namespace ferrule::driver {

ModelSource source_from_file(const std::filesystem::path& file_or_folder);

/// A model that is compiled when it is loaded, unless that takes the value of an input, and again for inputs that
/// break what the compiler assumed. Any number of threads may use it at once.
class Model {
 public:
  /// From an ONNX file or program text.
  Model(ModelSource source, Options options);

  const std::vector<runtime::Port>& inputs() const { return inputs_; }
  const std::vector<runtime::Port>& outputs() const { return outputs_; }
  const std::vector<std::pair<std::string, std::string>>& metadata() const { return metadata_; }
  int threads() const { return threads_; }
  const Variants& variants() const { return variants_; }

  /// Takes a value for each of `inputs()`, with none for those left out. A value may be replaced by its conversion.
  std::vector<ffi::Any> run(std::span<ffi::Any> inputs) const { return variant_for(inputs)->run(inputs); }
  /// What `run` would use for these inputs. It is compiled now if need be.
  Variant variant_for(std::span<ffi::Any> inputs) const;

 private:
  runtime::Artifact compile_for(std::span<const ffi::Any> inputs) const;

  ModelSource source_;

  Options options_;
  int threads_ = 1;
  std::vector<runtime::Port> inputs_;
  std::vector<runtime::Port> outputs_;
  std::vector<std::pair<std::string, std::string>> metadata_;

  mutable Variants variants_;
  /// Held while compiling, so that threads which miss together compile once.
  mutable std::mutex compile_mutex_;
};

}  // namespace ferrule::driver
