#pragma once

#include "driver/options.h"

namespace ferrule::cli {

/// For a command that looks at one build. Of several targets it keeps the one that a load would run, or else the first.
void keep_one_target(driver::Options& options);

}  // namespace ferrule::cli
