#pragma once

#include <optional>
#include <string>

#include "ffi/registry.h"

/// Telling whether the passes, operators and importers that plugins have registered are those of an earlier process.
namespace ferrule::plugin_api {

/// The same function, with a version: a text that changes whenever what it does changes. With none, it is unchanged.
ffi::Function with_version(ffi::Function function, std::optional<std::string> version);
/// The one that it was given, or else a digest of the plugin's file if its code lies in one.
std::optional<std::string> version_of(const ffi::Function& function);

/// Of all that is registered and that a compile may call. Nothing if any of it has no version, unless it is one of
/// `builtins`.
std::optional<std::string> extensions_digest(const ffi::Registry& registry, const ffi::Registry& builtins);

}  // namespace ferrule::plugin_api
