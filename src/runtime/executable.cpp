#include "runtime/executable.h"

#include "ffi/registry.h"
#include "runtime/run.h"

namespace ferrule::runtime {

Executable::Executable(Artifact artifact, int threads)
    : artifact_(std::move(artifact)), code_(artifact_.code), threads_(threads) {
  for (Tensor& weight : artifact_.weights) {
    // A weight may still be a view of the model's file, where nothing aligns it.
    if (reinterpret_cast<uintptr_t>(weight.data()) % buffer_alignment != 0) weight = weight.copy();
    weight_addresses_.push_back(weight.data());
  }
  for (const std::string& name : description().functions) {
    const auto own = artifact_.own_functions.find(name);
    shared_.functions.push_back(own == artifact_.own_functions.end() ? ffi::process_registry().get(name) : own->second);
  }
}

Executable::~Executable() {
  for (const std::atomic<Run*>& run : idle_runs_) delete run.load();
}

std::vector<ffi::Any> Executable::run(std::span<ffi::Any> inputs, Profile* profile) const {
  conform_inputs(description().inputs, inputs);
  if (const Guard* broken = first_broken(description().guards, inputs))
    throw guard_error(*broken, description().inputs, inputs);
  // A run that fails is dropped, which also frees whatever memory a bad input made it take.
  std::unique_ptr<Run> run = take_run();
  std::vector<ffi::Any> outputs = run->execute(code_.entry(), inputs, weight_addresses_.data(), profile);
  keep_run(std::move(run));
  return outputs;
}

std::unique_ptr<Run> Executable::take_run() const {
  for (std::atomic<Run*>& place : idle_runs_) {
    if (Run* run = place.exchange(nullptr)) return std::unique_ptr<Run>(run);
  }
  return std::make_unique<Run>(description(), shared_, threads_);
}

void Executable::keep_run(std::unique_ptr<Run> run) const {
  for (std::atomic<Run*>& place : idle_runs_) {
    run.reset(place.exchange(run.release()));
    if (!run) return;
  }
}

}  // namespace ferrule::runtime
