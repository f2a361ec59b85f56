#pragma once

#include "graph/program.h"

namespace ferrule::passes {

/// The result of a primitive whose inputs are all known and whose sizes are all fixed. A false tensor if working it
/// out with no compiler would take longer than about a millisecond, copying aside. Throws what the node would at run
/// time.
Tensor evaluate_node(const Node& node);

}  // namespace ferrule::passes
