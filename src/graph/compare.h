#pragma once

#include <optional>
#include <string>

#include "graph/program.h"

namespace ferrule {

/// A sentence on how two programs differ in structure, or nothing if they do not. Inputs and outputs go by position.
/// Names, origins and the order of independent nodes do not count; unused nodes, and whether a value is shared or
/// computed twice, do.
std::optional<std::string> structural_difference(const Program& a, const Program& b);

}  // namespace ferrule
