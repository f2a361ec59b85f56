#pragma once

#include <optional>

#include "ffi/registry.h"

namespace ferrule::driver {

/// The process's registry, with Ferrule's own importers and passes in it.
ffi::Registry& registry();

/// Of what plugins have added to it or replaced. Nothing if some of that has no version.
std::optional<std::string> extensions_digest();

}  // namespace ferrule::driver
