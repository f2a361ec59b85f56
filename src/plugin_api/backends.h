#pragma once

#include <optional>

#include "bridges/backend.h"
#include "ffi/registry.h"

/// In the registry, a backend is the function "backend.<name>".
namespace ferrule::plugin_api {

inline constexpr std::string_view backend_prefix = "backend.";

/// Adds the functions that backends register through, and "graph.profile". The registry must outlive them.
void add_backend_functions(ffi::Registry& registry);

/// A name is also a file's name, an item of a list on the command line, and the prefix of an option there.
bool is_backend_name(std::string_view name);

/// A copy, since converters may be added while another thread compiles.
std::optional<bridges::Backend> registered_backend(const ffi::Registry& registry, const std::string& name);

/// The backend as it is now, loaded from its file if nothing has registered it. The error for one that is missing says
/// how to install it.
bridges::Backend backend_named(const ffi::Registry& registry, const std::string& name);

/// Those that are registered, have a file or come with Ferrule, sorted. It loads nothing, so some may not be usable.
std::vector<std::string> backend_names(const ffi::Registry& registry);

/// Those of them that can be loaded, and work on this side.
std::vector<bridges::Backend> installed_backends(const ffi::Registry& registry, Side side);

}  // namespace ferrule::plugin_api
