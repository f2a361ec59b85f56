#pragma once

#include "verify/compare.h"
#include "verify/excerpts.h"

namespace ferrule::verify {

/// How much of the tolerance a sound build may take up on this case: more than all of it, if the model magnifies
/// errors. It is measured by a plain run in which each node's results are off by about as much as another order of
/// summing gives.
double share_taken_by_rounding(const Case& test, const Options& options, const Tolerance& tolerance);

}  // namespace ferrule::verify
