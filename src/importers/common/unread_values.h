#pragma once

#include "graph/value.h"

namespace ferrule {

/// A file's node may be used only for its shape, or for contents that are known already. No node of the program then
/// reads its result, and it would be dropped together with its checks.
///
/// This keeps the checks of those among `used` that `results` do not depend on. It leaves alone the values whose ids
/// are below `first_id`, and those outside the region being built.
void keep_checks_of_unread(const Values& used, const Values& results, int first_id = 0);

}  // namespace ferrule
