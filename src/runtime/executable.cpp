#include "runtime/executable.h"

#include "base/guard_pages.h"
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
    if (has_guard_pages()) weight = guarded_copy(weight);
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
  // A kernel on its own has no outputs, and writes to the caller's arrays.
  if (!has_guard_pages() || description().outputs.empty()) return execute(inputs, options);
  std::vector<ffi::Any> copies;
  for (const ffi::Any& input : inputs)
    copies.push_back(input.tag() == FERRULE_TENSOR ? guarded_copy(input.tensor()) : input);
  return execute(copies, options);
}

std::vector<ffi::Any> Executable::execute(std::span<const ffi::Any> inputs, const RunOptions& options) const {
  std::unique_ptr<Run> run = runs_->take(bytes_in(inputs));
  try {
    std::vector<ffi::Any> outputs = run->execute(code_.entry(), inputs, weight_addresses_.data(), options);
    runs_->keep(std::move(run));
    return outputs;
  } catch (...) {
    // Along with whatever memory a bad input made it take.
    RunPool::discard(std::move(run));
    throw;
  }
}

}  // namespace ferrule::runtime
