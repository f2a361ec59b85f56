#pragma once

#include <span>

#include "schedule/fusion/fusion.h"

namespace ferrule {

/// For each group of a region, the values made by its groups that nothing needs once that group has run. One more
/// entry, at the end, has those that are the region's results.
std::vector<Values> last_uses(const Region& region, std::span<const Group> groups);

}  // namespace ferrule
