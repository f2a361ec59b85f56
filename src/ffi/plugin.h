#pragma once

#include <string>

namespace ferrule::ffi {

/// Loads a plugin into the process, where it stays. Loading it again does nothing, or repeats its failure.
///
/// A name that ends in ".so", with or without a version after that, is the path of a shared library. Anything else is
/// a Python module, which only the Python package can load.
void load_plugin(const std::string& name);

}  // namespace ferrule::ffi
