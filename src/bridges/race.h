#pragma once

#include "bridges/group.h"

namespace ferrule::bridges {

/// The seconds that one run of a group takes, at its typical sizes.
struct RaceResult {
  double engine = 0;
  double native = 0;
};

/// Nothing if the typical sizes or the sample inputs do not suit the group. Throws if the engine fails.
std::optional<RaceResult> race(Group& group);

}  // namespace ferrule::bridges
