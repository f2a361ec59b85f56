#include "target/gpu.h"

#include <array>

#include "os/cuda_driver.h"

namespace ferrule::cuda {

Gpu find_gpu() {
  int device = 0;
  driver().get_device(&device, 0);
  int major = 0;
  int minor = 0;
  driver().get_attribute(&major, capability_major, device);
  driver().get_attribute(&minor, capability_minor, device);
  std::array<char, 256> name = {};
  driver().get_name(name.data(), name.size() - 1, device);
  return {device, name.data(), 10 * major + minor};
}

std::optional<Error> obstacle_to(int compute_capability) try {
  const Gpu gpu = find_gpu();
  if (gpu.compute_capability >= compute_capability) return std::nullopt;
  return unsupported_error("the GPU is too old: {} is sm_{}, and sm_{} is needed", gpu.name, gpu.compute_capability,
                           compute_capability)
      .with_help("the target \"cuda\" runs on any GPU from sm_75 on; with an older one, compile for the CPU");
} catch (const Error& error) {
  return error;
}

}  // namespace ferrule::cuda
