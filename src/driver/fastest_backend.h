#pragma once

#include "bridges/offload.h"
#include "driver/options.h"

namespace ferrule::driver {

/// For the backend "auto": the judge that goes by the clock. It times nothing that it has timed before, or whose time
/// is in the disk cache. `options` must outlive it.
bridges::Judge fastest_wins(const Options& options);

}  // namespace ferrule::driver
