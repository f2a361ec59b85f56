#pragma once

#include <span>

#include "schedule/fusion.h"

namespace ferrule {

/// For each group of a region, the values made by its groups that nothing needs once that group has run. The region's
/// results are never among them.
std::vector<Values> last_uses(const Region& region, std::span<const Group> groups);

}  // namespace ferrule
