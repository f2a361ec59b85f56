#pragma once

#include "runtime/variants.h"

namespace ferrule::runtime {

/// A compiled model that is loaded and ready. Any number of threads may use it at once.
///
/// It has only the variants of its bundle. A class that can compile more overrides `compile_for`.
class Model {
 public:
  /// Throws, before any of the code has run, if this CPU cannot run it or a function that it calls is not registered.
  Model(Bundle bundle, const Settings& settings);
  virtual ~Model() = default;

  const std::vector<Port>& inputs() const { return signature_.inputs; }
  const std::vector<Port>& outputs() const { return signature_.outputs; }
  const Metadata& metadata() const { return signature_.metadata; }
  int threads() const { return threads_; }

  /// Takes a value for each of `inputs()`, with none for those left out. A value may be replaced by its conversion.
  std::vector<ffi::Any> run(std::span<ffi::Any> inputs, const RunOptions& options = {}) const {
    return variant_for(inputs)->run(inputs, options);
  }
  /// What `run` would use for these inputs. It is compiled now if need be.
  Variant variant_for(std::span<ffi::Any> inputs) const;

  /// The first variant, or else the one last used, or else null.
  Variant representative() const;
  /// The model with every variant that it has now. The weights are shared, not copied.
  Bundle bundle() const;

 protected:
  /// For inputs that fit the ports and that no variant serves. One call runs at a time.
  virtual Builds compile_for(std::span<const ffi::Any> inputs) const;
  /// The error for such inputs, which names the assumption that they break. There must be a variant.
  Error miss_error(std::span<const ffi::Any> inputs) const;

 private:
  Signature signature_;
  std::string waiting_for_;
  std::function<void()> require_intact_;
  int threads_;

  mutable Variants variants_;
  /// Held while compiling, so that threads which miss together compile once.
  mutable std::mutex compile_mutex_;
};

}  // namespace ferrule::runtime
