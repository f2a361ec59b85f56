#pragma once

#include "verify/trial.h"

namespace ferrule::verify {

/// The first node, in the order of running, that has a NaN among its results.
struct FirstNan {
  SourceNode node;
  /// `the input "x"` or `the weight "w"` if the node was given the NaN. Empty if it made it.
  std::string given_by;
};

struct WatchedRun {
  Outputs outputs;
  std::optional<FirstNan> first_nan;
};

/// One run of the plain pipeline that looks at the results of every node.
WatchedRun run_plainly_watching_for_nan(const Trial& trial, const Options& options);

}  // namespace ferrule::verify
