#pragma once

#include <optional>
#include <string>

#include "ffi/function.h"

/// Telling whether the passes, operators and importers that plugins have registered are those of an earlier process.
namespace ferrule::driver {

/// The same function, with a version: a text that changes whenever what it does changes. With none, it is unchanged.
ffi::Function with_version(ffi::Function function, std::optional<std::string> version);
/// The one that it was given, or else a digest of the plugin's file if its code lies in one.
std::optional<std::string> version_of(const ffi::Function& function);

/// Of all that is registered and that a compile may call. Nothing if any of it has no version.
std::optional<std::string> extensions_digest();

}  // namespace ferrule::driver
