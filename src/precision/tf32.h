#pragma once

#include <span>
#include <string>

#include "graph/program.h"

namespace ferrule::precision {

/// Lets every float32 product and attention that `kept` does not name round its factors to TF32.
Program allow_tf32(const Program& program, std::span<const std::string> kept);

}  // namespace ferrule::precision
