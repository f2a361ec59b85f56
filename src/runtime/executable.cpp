#include "runtime/executable.h"

#include <algorithm>

#include "ffi/registry.h"
#include "os/float_mode.h"
#include "os/guard_pages.h"
#include "runtime/cuda/device_code.h"
#include "runtime/cuda/tensors.h"
#include "runtime/execution/run_pool.h"

namespace ferrule::runtime {
namespace {

void require_on_host(const Artifact& artifact, std::span<const ffi::Any> inputs) {
  const auto found = std::ranges::find_if(inputs, cuda::is_on_device);
  if (found == inputs.end()) return;
  throw input_error("input \"{}\": it is on a GPU, and the model's target is the CPU '{}'",
                    artifact.description.inputs[found - inputs.begin()].name, artifact.target.name)
      .with_help("copy it to the host, or compile the model for the target \"cuda\"");
}

}  // namespace

Executable::Executable(Artifact artifact, Settings settings)
    : artifact_(std::move(artifact)),
      code_(artifact_.code),
      runs_(std::make_unique<RunPool>(description(), shared_, std::move(settings))) {
  weight_addresses_.resize(artifact_.weights.size());
  if (has_gpu(artifact_.target)) {
    shared_.device = std::make_shared<cuda::DeviceCode>(artifact_);
    for (size_t i = 0; i < description().device_weights.size(); ++i) {
      weight_addresses_[description().device_weights[i]] = shared_.device->weights[i].get();
    }
  }
  for (size_t place = 0; place < artifact_.weights.size(); ++place) {
    if (weight_addresses_[place] != nullptr) continue;
    Tensor& weight = artifact_.weights[place];
    // A weight may still be a view of the model's file, where nothing aligns it.
    if (reinterpret_cast<uintptr_t>(weight.data()) % buffer_alignment != 0) weight = weight.copy();
    if (has_guard_pages()) weight = guarded_copy(weight);
    weight_addresses_[place] = weight.data();
  }
  for (const std::string& name : description().functions) {
    const auto own = artifact_.own_functions.find(name);
    shared_.functions.push_back(own == artifact_.own_functions.end() ? ffi::process_registry().get(name) : own->second);
  }
}

Executable::~Executable() = default;

std::vector<ffi::Any> Executable::run(std::span<ffi::Any> inputs, const RunOptions& options) const {
  const DefaultFloatMode float_mode;
  conform_inputs(description().inputs, inputs);
  if (!shared_.device) require_on_host(artifact_, inputs);
  if (const Guard* broken = first_broken(description().guards, inputs))
    throw guard_error(*broken, description().inputs, inputs);
  // A kernel on its own has no outputs, and writes to the caller's arrays.
  if (!has_guard_pages() || description().outputs.empty()) return execute(inputs, options);
  std::vector<ffi::Any> copies;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_on_host = inputs[i].tag() == FERRULE_TENSOR && inputs[i].tensor().side() == Side::Host;
    const bool is_updated = options.states != nullptr && options.states->by_input[i] != nullptr;
    copies.push_back(is_on_host && !is_updated ? guarded_copy(inputs[i].tensor()) : inputs[i]);
  }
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
