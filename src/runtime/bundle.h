#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/artifact.h"

namespace ferrule::runtime {

using Metadata = std::vector<std::pair<std::string, std::string>>;

/// What a model shows of itself, whichever variant runs.
struct Signature {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Metadata metadata;
};

/// One variant of a model, compiled for each of its targets.
using Builds = std::vector<Artifact>;

/// A compiled model as plain data, which is what a .frl file holds. Nothing of it is loaded, so it may be for any CPU.
struct Bundle {
  Signature signature;
  /// In the order in which their guards are tried.
  std::vector<Builds> variants;
  /// When there is no variant: the value of an input that the compiler is waiting for.
  std::string waiting_for;
  /// When the weights are views of a file: throws if that file has since been overwritten in place.
  std::function<void()> require_intact;
};

/// Whether the inputs, which fit its ports, pass all its guards.
bool serves(const Artifact& artifact, std::span<const ffi::Any> inputs);
/// False if its code calls something that exists only in this process.
bool can_be_saved(const Artifact& artifact);

}  // namespace ferrule::runtime
