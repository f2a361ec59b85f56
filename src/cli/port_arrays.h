#pragma once

#include <map>

#include "arguments/array_files.h"

/// Values of any kind as named arrays, which is how the command shows, saves and reads them.
///
/// The items of a sequence y are "y.0", "y.1" and so on, and a map is "y.keys" and "y.values". The maps of a ZipMap,
/// which all have the same keys, are "y.keys" and a matrix "y.values". An empty optional is nothing.
namespace ferrule::cli {

using NamedValues = std::map<std::string, ffi::Any>;

void add_tensors(arguments::NamedTensors& tensors, const runtime::Port& port, const ffi::Any& value);
/// Puts the values of the ports back together. Other arrays keep their names.
NamedValues values_of_ports(const arguments::NamedTensors& tensors, std::span<const runtime::Port> ports);

}  // namespace ferrule::cli
