#pragma once

#include "ffi/registry.h"

/// The operators that are written in C++ because generated loops suit them badly. They are packed functions named
/// "library.*", which shipped artifacts call: a name keeps its meaning for ever.
namespace ferrule::runtime {

/// The process's registry, with those functions in it.
ffi::Registry& registry_with_library();

}  // namespace ferrule::runtime
