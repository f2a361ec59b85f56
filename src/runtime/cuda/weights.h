#pragma once

#include <span>
#include <vector>

#include "base/tensor.h"
#include "runtime/cuda/memory.h"

namespace ferrule::cuda {

/// A copy of each weight on the device, or null for an empty one. The context must be current.
///
/// Weights that lie at one place on the host, as those of a model's variants do, share a copy. So the caller must keep
/// each weight for as long as its copy. Those that have none yet go into one allocation.
std::vector<DeviceMemory> upload_weights(std::span<const Tensor> weights);

}  // namespace ferrule::cuda
