#pragma once

#include "graph/program.h"

/// Which nodes a backend may be asked about.
namespace ferrule::bridges {

/// Constants, control flow, sizes and checks. It is no fallback that Ferrule runs these.
bool is_bookkeeping(const Node& node);

/// Why no backend can be given this node, or nothing if one can.
std::optional<std::string> why_never_offered(const Node& node);

}  // namespace ferrule::bridges
