#pragma once

#include "driver/options.h"

/// `precision="auto"`: docs/auto-precision.md.
namespace ferrule::driver {

/// Throws unless the options `samples` and `tolerance` suit the precision, and the rest allow a search.
void check_tuning(const Options& options);

/// The options with a `choice` in place of their samples and tolerance, from the disk cache or else from a search. They
/// come back unchanged unless they ask for that, and for a .frl file.
Options with_chosen_precision(const ModelSource& source, Options options);

}  // namespace ferrule::driver
