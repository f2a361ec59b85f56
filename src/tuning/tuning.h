#pragma once

#include "driver/options.h"

/// `precision="auto"`: docs/auto-precision.md.
namespace ferrule::tuning {

/// The options with a `choice` in place of their samples and tolerance, from the disk cache or else from a search. They
/// come back unchanged unless they ask for that, and for a .frl file.
driver::Options with_chosen_precision(const ModelSource& source, driver::Options options);

}  // namespace ferrule::tuning
