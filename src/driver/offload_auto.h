#pragma once

#include "bridges/group.h"
#include "driver/options.h"

namespace ferrule::driver {

/// For the backend "auto": why native code should keep a group, or nothing if the engine is faster. The two are timed
/// unless the disk cache knows the answer.
std::optional<std::string> why_native_is_better(bridges::Group& group, const Options& options);

}  // namespace ferrule::driver
