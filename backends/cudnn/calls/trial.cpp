#include "calls/trial.h"

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>

#include "host.h"

namespace ferrule::cudnn {
namespace {

/// Looked up and not linked, so that the plugin loads where there is no driver. Ferrule has loaded it by now.
template <typename Function>
Function* driver_function(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = driver == nullptr ? nullptr : dlsym(driver, name);
  if (function == nullptr) refuse(std::string("the CUDA driver has no ") + name);
  return reinterpret_cast<Function*>(function);
}

struct Driver {
  decltype(cuMemAlloc_v2)* allocate = driver_function<decltype(cuMemAlloc_v2)>("cuMemAlloc_v2");
  decltype(cuMemFree_v2)* free = driver_function<decltype(cuMemFree_v2)>("cuMemFree_v2");
  decltype(cuMemsetD8Async)* fill = driver_function<decltype(cuMemsetD8Async)>("cuMemsetD8Async");
  decltype(cuMemcpyDtoHAsync_v2)* download = driver_function<decltype(cuMemcpyDtoHAsync_v2)>("cuMemcpyDtoHAsync_v2");
  decltype(cuStreamCreate)* create_stream = driver_function<decltype(cuStreamCreate)>("cuStreamCreate");
  decltype(cuStreamSynchronize)* wait = driver_function<decltype(cuStreamSynchronize)>("cuStreamSynchronize");
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

void check_driver(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw api::Error(FERRULE_RESOURCE_ERROR, "the GPU is out of memory");
  throw api::Error(FERRULE_INTERNAL_ERROR, "the trial of a kernel ended with CUDA error " + std::to_string(result));
}

std::shared_ptr<void> filled(size_t bytes, unsigned char byte) {
  if (bytes == 0) return nullptr;
  CUdeviceptr address = 0;
  check_driver(driver().allocate(&address, bytes));
  const std::shared_ptr<void> memory(reinterpret_cast<void*>(address), [address](void*) { driver().free(address); });
  check_driver(driver().fill(address, byte, bytes, trial_stream()));
  check_driver(driver().wait(trial_stream()));
  return memory;
}

/// By its upper 16 bits, which are all that tell in a quiet NaN.
bool is_nan(uint16_t upper, Precision precision) {
  return (upper & 0x7FFF) > (precision == Precision::Float16 ? 0x7C00 : 0x7F80);
}

/// Runs the call with every byte of its operands set to `given`, and of its result and workspace to `stale`.
bool gives_nan(const Call& call, const Layer& layer, unsigned char given, unsigned char stale) {
  size_t most_bytes = 0;
  for (const Role role : {Left, Right, Values, Bias, Residual}) most_bytes = std::max(most_bytes, layer.bytes(role));
  const std::shared_ptr<void> operands = filled(most_bytes, given);
  const std::shared_ptr<void> result = filled(layer.bytes(Result), stale);
  const std::shared_ptr<void> workspace = filled(call.workspace_bytes, stale);

  Launch launch{.workspace = workspace.get(), .stream = trial_stream()};
  launch.tensors.fill(operands.get());
  launch.tensors[Result] = result.get();
  try {
    call.launch(launch);
  } catch (const api::Error&) {
    driver().wait(trial_stream());  // A first kernel may be using the memory.
    throw;
  }
  std::vector<uint16_t> halves(std::min<size_t>(layer.bytes(Result), 1 << 16) / 2);
  check_driver(
      driver().download(halves.data(), reinterpret_cast<CUdeviceptr>(result.get()), halves.size() * 2, trial_stream()));
  check_driver(driver().wait(trial_stream()));
  return std::ranges::any_of(halves, [&](uint16_t half) { return is_nan(half, layer.precision); });
}

}  // namespace

CUstream trial_stream() {
  static CUstream stream = nullptr;
  if (stream == nullptr) check_driver(driver().create_stream(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

Trial try_out(const Call& call, const Layer& layer) {
  constexpr unsigned char nan_in_every_type = 0xFF;
  // Some of cuDNN's convolutions read memory that nothing has written, which is harmless only if they drop it.
  if (std::holds_alternative<Convolution>(layer.operation) && gives_nan(call, layer, 0, nan_in_every_type)) {
    refuse("the kernel's result depends on what its buffers held before");
  }
  return gives_nan(call, layer, nan_in_every_type, 0) || !layer.relu ? Trial::Passed : Trial::LostNan;
}

Call first_to_pass(const Candidates& candidates, const Layer& layer, const std::string& if_none) {
  std::string reason = if_none;
  for (const auto& make : candidates) {
    try {
      Call call = make();
      if (try_out(call, layer) == Trial::Passed) return call;
    } catch (const api::Error& error) {
      if (error.status() == FERRULE_INTERNAL_ERROR) throw;
      reason = error.what();
      continue;
    }
    // The next kernels are slower, so the best one with a separate ReLU is the better bet.
    refuse("the library's fused ReLU turns NaN into a number");
  }
  refuse(reason);
}

}  // namespace ferrule::cudnn
