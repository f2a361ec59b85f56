#pragma once

#include "bridges/backend.h"
#include "ffi/registry.h"

/// How a backend is found by its name: docs/backends.md.
namespace ferrule::plugin_api {

/// The backend as it is now, loaded from its file if nothing has registered it. The error for one that is missing says
/// how to install it.
bridges::Backend backend_named(const ffi::Registry& registry, const std::string& name);

/// Those that are registered, have a file or come with Ferrule, sorted. It loads nothing, so some may not be usable.
std::vector<std::string> backend_names(const ffi::Registry& registry);

/// Those of them that can be loaded, and work on this side.
std::vector<bridges::Backend> installed_backends(const ffi::Registry& registry, Side side);

}  // namespace ferrule::plugin_api
