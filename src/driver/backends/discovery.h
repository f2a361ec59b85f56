#pragma once

#include "bridges/backend.h"

/// How a backend is found by its name: docs/backends.md.
namespace ferrule::driver {

/// The backend as it is now, loaded from its file if nothing has registered it. The error for one that is missing says
/// how to install it.
bridges::Backend backend_named(const std::string& name);

/// Those that are registered, have a file or come with Ferrule, sorted. It loads nothing, so some may not be usable.
std::vector<std::string> backend_names();

/// Those of them that can be loaded, and work on this side.
std::vector<bridges::Backend> installed_backends(Side side);

}  // namespace ferrule::driver
