#include "runtime/cuda/device_code.h"

#include "runtime/cuda/kernels.h"
#include "runtime/cuda/weights.h"

namespace ferrule::cuda {

DeviceCode::DeviceCode(const runtime::Artifact& artifact) {
  const CurrentContext context;
  // The weights come first, so that a model too large for the GPU is refused before anything is compiled.
  std::vector<Tensor> on_host;
  for (const size_t place : artifact.description.device_weights) on_host.push_back(artifact.weights.at(place));
  weights = upload_weights(on_host);
  for (const runtime::DeviceKernel& kernel : artifact.device_kernels) kernels.push_back(load_kernel(kernel));
  outputs = std::make_shared<OutputPool>(artifact.description.outputs.size());
}

}  // namespace ferrule::cuda
