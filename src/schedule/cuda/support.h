#pragma once

#include <optional>
#include <string>

#include "loop/stmt.h"

namespace ferrule::cuda {

/// Whether Ferrule has no code of its own for the function, so that a GPU cannot compute it.
bool needs_c_library(loop::Operation operation, DType dtype);

/// Why a GPU cannot run the kernel, if it cannot.
std::optional<std::string> obstacle_in(const loop::Function& kernel);

}  // namespace ferrule::cuda
