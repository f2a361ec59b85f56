#pragma once

#include "runtime/artifact.h"
#include "runtime/cuda/context.h"

namespace ferrule::cuda {

/// Has the driver compile the PTX for this GPU, unless the same text is loaded already. The context must be current.
Owned<Kernel> load_kernel(const runtime::DeviceKernel& kernel);

}  // namespace ferrule::cuda
