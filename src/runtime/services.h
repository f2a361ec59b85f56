#pragma once

#include "runtime/abi.h"

namespace ferrule::runtime {

/// The runtime's side of abi.h. Each function takes its Context to be a ThreadContext.
abi::Context runtime_functions();

}  // namespace ferrule::runtime
