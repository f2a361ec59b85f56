#include "runtime/cuda/functions.h"

#include <bit>

#include "runtime/cuda/device_run.h"
#include "runtime/cuda/tensors.h"
#include "target/gpu.h"

namespace ferrule::cuda {
namespace {

ffi::Any call(ffi::Arguments arguments) {
  if (arguments.empty()) throw input_error("expected a function and its arguments");
  const CurrentContext context;
  return ffi::Function(arguments[0]).call_packed(arguments.subspan(1));
}

int64_t number_for(const ffi::Any& argument) {
  if (is_on_device(argument)) return std::bit_cast<int64_t>(argument.tensor().data());
  if (argument.tag() != FERRULE_INT && argument.tag() != FERRULE_BOOL) argument.refuse("int or a tensor on the GPU");
  return argument.integer();
}

ffi::Any enqueue(ffi::Arguments arguments) {
  if (arguments.size() < 2) throw input_error("expected a function, the bytes of its workspace, and its arguments");
  DeviceRun* run = DeviceRun::current();
  if (run == nullptr) throw input_error("cuda.enqueue works only while a model with a GPU target is calling");
  ffi::Function function(arguments[0]);
  const int64_t workspace_bytes = byte_size(DType::U8, std::array{arguments[1].integer()});
  std::vector numbers = {std::bit_cast<int64_t>(run->workspace(workspace_bytes))};
  for (const ffi::Any& argument : arguments.subspan(2)) numbers.push_back(number_for(argument));
  run->queue().call(std::move(function), std::move(numbers));
  for (const ffi::Any& argument : arguments) {
    if (is_on_device(argument)) run->queue().hold(argument.tensor().owner());
  }
  return {};
}

}  // namespace

void add_functions(ffi::Registry& registry) {
  registry.add("cuda.call", ffi::Function::packed(call));
  registry.add("cuda.compute_capability", [] { return find_gpu().compute_capability; });
  registry.add("cuda.download", to_host);
  registry.add("cuda.enqueue", ffi::Function::packed(enqueue));
  registry.add("cuda.upload", to_device);
}

}  // namespace ferrule::cuda
