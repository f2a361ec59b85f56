#pragma once

#include "bridges/backend.h"
#include "ffi/registry.h"

/// How backends are registered and found. In the registry, one is the function "backend.<name>".
namespace ferrule::driver {

/// Adds "plugin.add_backend", "plugin.add_converter" and "graph.profile". The registry must outlive them.
void add_backend_functions(ffi::Registry& registry);

/// The backend as it is now, loaded from its file if nothing has registered it. The error for one that is missing says
/// how to install it.
bridges::Backend backend_named(const std::string& name);

/// Those that are registered, have a file or come with Ferrule, sorted. It loads nothing, so some may not be usable.
std::vector<std::string> backend_names();

}  // namespace ferrule::driver
