#pragma once

#include "bridges/group.h"

/// How long one run of a group takes, on sample inputs of its typical sizes.
namespace ferrule::bridges {

using Seconds = std::optional<double>;

/// Nothing if the typical sizes or the samples do not suit the group.
Seconds time_natively(const Group& group);

/// For a group that they do suit. Nothing if the engine declines them. Throws if it cannot be built, or fails.
Seconds time_engine(Group& group);

}  // namespace ferrule::bridges
