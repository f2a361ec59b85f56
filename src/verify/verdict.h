#pragma once

#include "verify/blame.h"
#include "verify/tap.h"

/// The whole of a check: compare, and on a difference find its cause.
namespace ferrule::verify {

struct CheckOptions {
  std::optional<double> relative_tolerance;
  std::optional<double> absolute_tolerance;
  /// By the outputs' names. Without any, the reference is the plain pipeline.
  std::map<std::string, ffi::Any> expected;
};

/// Where the build departs from the plain pipeline.
struct Fault {
  Culprit culprit;
  Trial reproducer;
  Tolerance tolerance;  ///< By which the reproducer is wrong.
};

struct Verdict {
  Tolerance tolerance;
  std::vector<std::pair<std::string, Comparison>> outputs;
  std::string failure;  ///< The error of a run that only the plain pipeline can finish.
  std::optional<FirstNan> first_nan;
  bool has_nan_output = false;
  /// Nothing if all is well, or if the plain pipeline gives the same unexpected outputs.
  std::optional<Fault> fault;

  bool agrees() const;
};

/// Builds the trial with the options, runs it and compares. Throws if it cannot be built, or run in any way.
Verdict judge(const Trial& trial, const Options& options, const CheckOptions& check, Progress progress);

/// For outputs that come with no program: it only compares them with those expected.
Verdict judge(std::span<const runtime::Port> ports, const Outputs& outputs, const CheckOptions& check);

}  // namespace ferrule::verify
