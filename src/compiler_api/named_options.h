#pragma once

#include "driver/options.h"
#include "ffi/any.h"

namespace ferrule::c_interface {

/// From the [name, value] pairs that <ferrule/compiler.h> makes. It loads the plugins that they name.
driver::Options compiler_options(const ffi::Any& pairs);

}  // namespace ferrule::c_interface
