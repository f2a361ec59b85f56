#pragma once

#include <map>

#include "ffi/registry.h"

/// What plugins extend the compiler through. It is all packed functions, which docs/extending.md lists.
namespace ferrule::plugin_api {

/// A pass is the packed function "pass.<name>". It takes a Program, the names of the values to fetch and a Target, and
/// returns a Program that has those values as its outputs. It keeps no state between calls.
inline constexpr std::string_view pass_prefix = "pass.";

/// Adds "plugin.*", "graph.*" and "target.*". The registry must outlive them, and must already hold the built-in
/// passes, of which `pipeline` are those that run by default.
void add_plugin_interface(ffi::Registry& registry, std::vector<std::string> pipeline);

/// The passes that plugins have placed, by the position in that pipeline which each goes before.
std::multimap<int64_t, std::string> placed_passes(const ffi::Registry& registry);

inline ffi::Registry::IfPresent if_present(bool may_override) {
  return may_override ? ffi::Registry::IfPresent::Override : ffi::Registry::IfPresent::Fail;
}

}  // namespace ferrule::plugin_api
