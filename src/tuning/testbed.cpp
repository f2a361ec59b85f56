#include "tuning/testbed.h"

#include <algorithm>
#include <cmath>

#include "driver/compiler.h"
#include "driver/interface.h"
#include "driver/pipeline.h"
#include "verify/compare.h"

namespace ferrule::tuning {
namespace {

constexpr size_t one_held_aside_in = 4;

/// An infinity may be meant, as in a mask.
std::vector<ffi::Any> arranged(const driver::NamedInputs& given, std::span<const runtime::Port> ports) {
  std::vector<ffi::Any> inputs(ports.size());
  for (const auto& [name, value] : given) {
    inputs[runtime::find_input(ports, name)] = value;
    if (verify::has_nan(value)) throw input_error("the input \"{}\" holds a NaN", name).with_help("give real inputs");
  }
  runtime::conform_inputs(ports, inputs);
  return inputs;
}

/// A fault of the model or of an option is not the sample's.
void blaming_sample(size_t place, FunctionRef<void()> work) try { work(); } catch (const Error& error) {
  throw error.kind() == ErrorKind::Input ? error.at(fmt::format("samples[{}]", place)) : error;
}

std::unique_ptr<runtime::Executable> executable_of(const verify::Trial& trial, const Options& options) {
  const int threads = threads_of(options);
  return std::make_unique<runtime::Executable>(compile(trial.model, trial.ports, options, threads), threads);
}

}  // namespace

Testbed::Testbed(const ModelSource& source, const Options& options)
    : options_(options), target_(targets_of(options).front()) {
  options_.target = target_.name;
  options_.precision = Precision::Float32;
  options_.samples.clear();
  options_.tolerance.reset();
  const std::vector<runtime::Port> ports = input_ports(import_model(source, options_), options_);
  const size_t count = options.samples.size();
  for (size_t i = 0; i < count; ++i) {
    // Counted from the end, so that even two samples have one of each kind.
    Sample& sample = samples_.emplace_back(Sample{.is_held_aside = (count - 1 - i) % one_held_aside_in == 0});
    blaming_sample(i, [&] { sample.inputs = arranged(options.samples[i], ports); });
    sample.variant = variant_for(source, sample.inputs);
  }
  options_.fetch.reset();  // The variants have those as their outputs.
}

size_t Testbed::variant_for(const ModelSource& source, const std::vector<ffi::Any>& inputs) {
  for (size_t i = 0; i < variants_.size(); ++i) {
    if (runtime::first_broken(driver::guards_of(variants_[i].model, variants_[i].ports), inputs) == nullptr) return i;
  }
  variants_.push_back(verify::import_trial(source, options_, [&](const auto& /*ports*/) { return inputs; }));
  return variants_.size() - 1;
}

void Testbed::prepare() {
  const int threads = threads_of(options_);
  for (verify::Trial& variant : variants_) {
    Program after_passes;
    runtime::Artifact artifact = compile(variant.model, variant.ports, options_, threads,
                                         [&](const Program& program, const Schedule&) { after_passes = program; });
    float32_.push_back(std::make_unique<runtime::Executable>(std::move(artifact), threads));
    variant.model.program = std::move(after_passes);
  }
  // From here on no pass has anything to do. An empty list would ask for plain loops.
  if (!options_.is_reference()) options_.passes = {"decompose"};
  for (size_t i = 0; i < samples_.size(); ++i) {
    blaming_sample(i, [&] {
      samples_[i].exact = run(float32_, samples_[i]);
      if (std::ranges::any_of(samples_[i].exact, verify::has_nan))
        throw input_error("the model's outputs hold a NaN even in float32").with_help("leave this sample out");
    });
  }
}

std::vector<const Testbed::Sample*> Testbed::a_few_samples(size_t count) const {
  std::vector<const Sample*> all;
  for (const Sample& sample : samples_) {
    if (!sample.is_held_aside) all.push_back(&sample);
  }
  count = std::min(count, all.size());
  std::vector<const Sample*> few;
  for (size_t i = 0; i < count; ++i) few.push_back(all[(2 * i + 1) * all.size() / (2 * count)]);
  return few;
}

Testbed::Build Testbed::build(FunctionRef<Program(const Program&)> change,
                              std::span<const runtime::Port> extra_ports) const {
  Build build;
  for (const verify::Trial& variant : variants_) {
    verify::Trial changed = variant.with(change(variant.program()));
    changed.ports.insert(changed.ports.end(), extra_ports.begin(), extra_ports.end());
    build.push_back(executable_of(changed, options_));
  }
  return build;
}

Testbed::Build Testbed::build(std::span<const LayerChoice> choices) const {
  Options chosen = options_;
  chosen.precision = Precision::Auto;
  chosen.choice = std::make_shared<const PrecisionChoice>(PrecisionChoice{.layers = {choices.begin(), choices.end()}});
  Build build;
  for (const verify::Trial& variant : variants_) build.push_back(executable_of(variant, chosen));
  return build;
}

std::vector<ffi::Any> Testbed::run(const Build& build, const Sample& sample, std::span<const ffi::Any> extra_inputs,
                                   runtime::Profile* profile) {
  std::vector<ffi::Any> inputs = sample.inputs;
  inputs.insert(inputs.end(), extra_inputs.begin(), extra_inputs.end());
  return build[sample.variant]->run(inputs, {.profile = profile});
}

}  // namespace ferrule::tuning
