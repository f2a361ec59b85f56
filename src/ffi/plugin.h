#pragma once

#include <string>

#include "ffi/function.h"
#include "os/mapped_file.h"

namespace ferrule::ffi {

/// Loads a plugin into the process, where it stays. Loading it again does nothing, or repeats its failure.
///
/// A name that ends in ".so", with or without a version after that, is the path of a shared library. Anything else is
/// a Python module, which only the Python package can load.
void load_plugin(const std::string& name);

/// The file of the shared library that holds this code, as it was when loaded. Null unless that library is a plugin.
std::shared_ptr<const MappedFile> plugin_file_with(FerruleCallback code);

/// The callback and the state that a function was made of.
std::pair<FerruleCallback, void*> parts_of(const Function& function);

}  // namespace ferrule::ffi
