#pragma once

#include "base/error.h"
#include "verify/compare.h"
#include "verify/excerpts.h"

/// Narrowing a fault down to a few nodes and to one part of the compiler.
namespace ferrule::verify {

/// Is told of each stage that may take a while.
using Progress = FunctionRef<void(const std::string&)>;

/// What has gone wrong in a build, as a test that other builds can be put to.
struct Symptom {
  Tolerance tolerance;
  bool is_failed_run = false;  ///< Otherwise it is a wrong result.

  /// The places of the outputs that show it when the case is built with these options.
  std::vector<size_t> outputs_showing(const Case& test, const Options& options) const;
  bool shows(const Case& test, const Options& options) const { return !outputs_showing(test, options).empty(); }
};

/// The least number above `absent` and up to `present` that passes the test, if those above it all do. It is in any
/// case one that passes, next to one that does not.
size_t bisect(size_t absent, size_t present, FunctionRef<bool(size_t)> is_present);

/// A small part of a case that shows the symptom, and still shows it. Each part that is tried exposes only the values
/// at its ends, so what lies between is rewritten and fused as it is in the whole.
Case shrink(const Case& whole, const Options& options, const Symptom& symptom, Progress progress);

/// The part of the compiler that brings a symptom in.
struct Culprit {
  std::string kind;  ///< "backend", "precision", "pass" or "kernel"
  std::string name;
  std::vector<SourceNode> nodes;  ///< Where it does so.
  /// The flag with which the symptom goes, in the case that was tried. Empty if there is none.
  std::vector<std::string> way_round;
};

/// For a case that shows the symptom. It is built many times, in the plain way too, so it should be small.
Culprit blame(const Case& test, const Options& options, const Symptom& symptom, Progress progress);

/// The pass that throws `error` when the trial is built, unless none does or the error already names it.
std::optional<std::string> failing_pass(const Trial& trial, Options options, const Error& error);

}  // namespace ferrule::verify
