#pragma once

#include <optional>
#include <string>

#include "base/error.h"

namespace ferrule::cuda {

struct Gpu {
  int device = 0;
  std::string name;
  int compute_capability = 0;  ///< 90 for sm_90.
};

/// The process's GPU, which is the first that CUDA shows. Looking at it takes none of its memory. Throws if there is
/// none to use.
Gpu find_gpu();

/// What keeps code for that compute capability from running here, if anything does.
std::optional<Error> obstacle_to(int compute_capability);

}  // namespace ferrule::cuda
