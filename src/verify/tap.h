#pragma once

#include "verify/compare.h"
#include "verify/excerpts.h"

/// Runs of the plain pipeline that watch or disturb each node's results.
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

/// How much of the tolerance a sound build may take up on this case: more than all of it, if the model magnifies
/// errors. It is measured by a plain run in which each node's results are off by about as much as another order of
/// summing gives.
double share_taken_by_rounding(const Case& test, const Options& options, const Tolerance& tolerance);

}  // namespace ferrule::verify
