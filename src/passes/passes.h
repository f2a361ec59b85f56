#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ffi/registry.h"
#include "graph/program.h"
#include "target/target.h"

/// A pass is the packed function "pass.<name>". It takes a Program, the names of the values to fetch and a Target, and
/// returns a Program that has those values as its outputs. It keeps no state between calls.
namespace ferrule::passes {

inline constexpr std::string_view prefix = "pass.";

/// Compiles and runs a program of primitives that has no inputs, and returns its outputs. It runs no pass.
using Evaluator = std::function<std::vector<Tensor>(const Program&)>;

/// Adds the built-in passes. Without an evaluator, "fold-constants" leaves heavy arithmetic for run time.
void register_passes(ffi::Registry& registry, const Evaluator& evaluator = {});

/// From an imported program to the one that the schedule does best with.
std::vector<std::string> default_pipeline();
/// No more than gives a program its meaning in primitives: the reference for the default pipeline.
std::vector<std::string> plain_pipeline();
/// Throws an input error, with the near matches, for a name in `disabled` that is no pass.
std::vector<std::string> without(const ffi::Registry& registry, std::vector<std::string> pipeline,
                                 std::span<const std::string> disabled);

/// What the runner does around each pass.
struct Instruments {
  /// Checks the program before the first pass and after each, so that a fault names the pass that made it.
  bool verify = false;
  /// For timing and dumping: sees each pass's result.
  std::function<void(std::string_view pass, const Program& result, double seconds)> observe;
};

/// Runs the passes so named, in order; all names are looked up first. The result's outputs are the values in `fetch`,
/// under those names, or the program's own if `fetch` is empty. What they do not need is dropped.
Program apply(const ffi::Registry& registry, Program program, std::span<const std::string> fetch, const Target& target,
              std::span<const std::string> pipeline, const Instruments& instruments = {});

}  // namespace ferrule::passes
