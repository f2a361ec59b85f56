#include "runtime/executable.h"

#include "ffi/registry.h"
#include "runtime/run_pool.h"

namespace ferrule::runtime {

Executable::Executable(Artifact artifact, Settings settings)
    : artifact_(std::move(artifact)),
      code_(artifact_.code),
      runs_(std::make_unique<RunPool>(description(), shared_, std::move(settings))) {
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

Executable::~Executable() = default;

std::vector<ffi::Any> Executable::run(std::span<ffi::Any> inputs, const RunOptions& options) const {
  conform_inputs(description().inputs, inputs);
  if (const Guard* broken = first_broken(description().guards, inputs))
    throw guard_error(*broken, description().inputs, inputs);
  // A run that fails is dropped, which also frees whatever memory a bad input made it take.
  std::unique_ptr<Run> run = runs_->take();
  std::vector<ffi::Any> outputs = run->execute(code_.entry(), inputs, weight_addresses_.data(), options.profile);
  runs_->keep(std::move(run));
  return outputs;
}

}  // namespace ferrule::runtime
