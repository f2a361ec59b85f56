#pragma once

#include "driver/options.h"

namespace ferrule::driver {

/// For a model that is to run on this machine. Code for the target "cuda" must run on any GPU, and so cannot use tensor
/// cores. This adds the target that suits the GPU here, if that has any.
void add_target_of_this_gpu(Options& options);

}  // namespace ferrule::driver
