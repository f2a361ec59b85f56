#pragma once

#include "precision/layers.h"
#include "runtime/executable.h"
#include "verify/trial.h"

namespace ferrule::tuning {

using driver::Options;
using precision::Format;
using precision::LayerChoice;
using precision::PrecisionChoice;

/// A model and its samples, for trying changes to its program. The samples may need several variants between them.
class Testbed {
 public:
  struct Sample {
    size_t variant;
    bool is_held_aside;
    std::vector<ffi::Any> inputs;
    std::vector<ffi::Any> exact;  ///< The outputs in float32.
  };
  /// Code for each variant.
  using Build = std::vector<std::unique_ptr<runtime::Executable>>;

  /// Imports the model and checks the samples against it.
  Testbed(const ModelSource& source, const Options& options);
  /// Runs the passes, and the samples in float32. The functions below need this first.
  void prepare();

  const Target& target() const { return target_; }
  const std::vector<Sample>& samples() const { return samples_; }
  /// At most `count` of those that are not held aside, from all over the list.
  std::vector<const Sample*> a_few_samples(size_t count) const;

  size_t variants() const { return variants_.size(); }
  /// After the passes.
  const Program& program(size_t variant) const { return variants_[variant].program(); }
  const Build& float32() const { return float32_; }

  /// `change` may add inputs, which are `extra_ports`.
  Build build(FunctionRef<Program(const Program&)> change, std::span<const runtime::Port> extra_ports = {}) const;
  Build build(std::span<const LayerChoice> choices) const;
  static std::vector<ffi::Any> run(const Build& build, const Sample& sample,
                                   std::span<const ffi::Any> extra_inputs = {}, runtime::Profile* profile = nullptr);

 private:
  size_t variant_for(const ModelSource& source, const std::vector<ffi::Any>& inputs);

  Options options_;
  Target target_;
  std::vector<verify::Trial> variants_;
  std::vector<Sample> samples_;
  Build float32_;
};

}  // namespace ferrule::tuning
