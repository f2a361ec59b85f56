#pragma once

#include "ffi/registry.h"

/// What plugins extend the compiler through. It is all packed functions, which docs/extending.md lists.
namespace ferrule::driver {

/// Adds "plugin.*", "graph.*" and "target.*". The registry must outlive them.
void add_plugin_interface(ffi::Registry& registry);

/// The built-in pipeline, with the passes that plugins have placed in it.
std::vector<std::string> default_pipeline(const ffi::Registry& registry);

}  // namespace ferrule::driver
