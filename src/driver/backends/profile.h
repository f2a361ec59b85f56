#pragma once

#include "ffi/registry.h"

namespace ferrule::driver {

/// Adds "graph.profile", which gives the minimum, typical and maximum of a size, or of each axis of a value.
void add_profile_function(ffi::Registry& registry);

}  // namespace ferrule::driver
