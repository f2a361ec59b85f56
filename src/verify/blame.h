#pragma once

#include "base/error.h"
#include "verify/shrink.h"

namespace ferrule::verify {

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
