#pragma once

#include <vector>

#include "loop/stmt.h"

namespace ferrule::loop {

/// The variables that a block uses and does not define, in order of first use.
std::vector<Expr> free_variables(const Block& block);

}  // namespace ferrule::loop
