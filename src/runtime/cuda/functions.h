#pragma once

#include "ffi/registry.h"

namespace ferrule::cuda {

/// The packed functions "cuda.*", which include/ferrule/cuda.h describes. Adding them loads no driver.
void add_functions(ffi::Registry& registry);

}  // namespace ferrule::cuda
