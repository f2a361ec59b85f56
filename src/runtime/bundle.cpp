#include "runtime/bundle.h"

#include <algorithm>

namespace ferrule::runtime {

bool serves(const Artifact& artifact, std::span<const ffi::Any> inputs) {
  return first_broken(artifact.description.guards, inputs) == nullptr;
}

bool can_be_saved(const Artifact& artifact) {
  const auto is_own = [&](const std::string& function) { return artifact.own_functions.contains(function); };
  return std::ranges::none_of(artifact.description.functions, is_own);
}

}  // namespace ferrule::runtime
