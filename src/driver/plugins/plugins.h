#pragma once

#include "ffi/registry.h"

/// What plugins extend the compiler through. It is all packed functions, which docs/extending.md lists.
namespace ferrule::driver {

/// Adds "plugin.*", "graph.*" and "target.*". The registry must outlive them.
void add_plugin_interface(ffi::Registry& registry);

/// The built-in pipeline, with the passes that plugins have placed in it.
std::vector<std::string> default_pipeline(const ffi::Registry& registry);

/// Whether what these passes do depends on more than Ferrule's version.
bool uses_plugin_pass(std::span<const std::string> names);

}  // namespace ferrule::driver
