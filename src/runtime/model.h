#pragma once

#include <filesystem>

#include "os/compile_mutex.h"
#include "runtime/evicted_variants.h"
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

  const std::vector<Port>& inputs() const { return common_.signature.inputs; }
  const std::vector<Port>& outputs() const { return common_.signature.outputs; }
  const Metadata& metadata() const { return common_.signature.metadata; }
  int threads() const { return settings_.threads(); }
  const std::shared_ptr<MemoryBudget>& budget() const { return settings_.budget(); }

  /// Takes a value for each of `inputs()`, with none for those left out. A value may be replaced by its conversion.
  std::vector<ffi::Any> run(std::span<ffi::Any> inputs, const RunOptions& options = {}) const {
    return variant_for(inputs, options)->run(inputs, options);
  }
  /// What `run` would use for these inputs. It is compiled now if need be, which `options` can stop.
  Variant variant_for(std::span<ffi::Any> inputs, const RunOptions& options = {}) const;

  /// The first variant, or else the one last used, or else null.
  Variant representative() const;
  /// The model with every variant compiled so far, or with a warning that some have been forgotten. It waits for a
  /// compile that is under way. The weights are shared, not copied.
  Bundle bundle() const;
  /// Writes that as a .frl file.
  virtual void save(const std::filesystem::path& path) const;

 protected:
  /// The model with only the variants that are loaded.
  Bundle loaded_bundle() const;
  /// For inputs that fit the ports and that no variant serves. One call runs at a time.
  virtual Builds compile_for(std::span<const ffi::Any> inputs) const;
  /// The error for such inputs, which names the assumption that they break. There must be a variant.
  Error miss_error(std::span<const ffi::Any> inputs) const;

 private:
  Variant add_variant_stoppably(std::span<const ffi::Any> inputs, RunOptions options) const;
  Variant add_variant_for(std::span<const ffi::Any> inputs) const;

  Bundle common_;  ///< All of the bundle but its variants.
  Settings settings_;
  mutable Variants variants_;

  /// Held while a variant is added, so that threads which miss together compile once. It guards what follows.
  mutable CompileMutex adding_mutex_;
  mutable EvictedVariants evicted_;
  /// How long the last compile had run, if its timeout stopped it.
  mutable Deadline::duration timed_out_after_ = {};
};

}  // namespace ferrule::runtime
