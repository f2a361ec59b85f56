#pragma once

#include "ffi/registry.h"

namespace ferrule::driver {

/// The process's registry, with Ferrule's own importers and passes in it.
ffi::Registry& registry();
/// Those alone, whatever has been added or replaced since.
const ffi::Registry& builtins();

}  // namespace ferrule::driver
