#pragma once

#include "graph/program.h"

namespace ferrule {

/// Erases the nodes that the results need neither for a value nor for a symbol. A node that gives neither is there to
/// check something, and stays.
void erase_dead_nodes(Region& body, int value_count);

}  // namespace ferrule
