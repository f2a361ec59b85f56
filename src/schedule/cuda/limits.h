#pragma once

#include <optional>
#include <string>

#include "loop/stmt.h"

namespace ferrule::cuda {

/// Why a GPU cannot run the kernel, if it cannot.
std::optional<std::string> obstacle_in(const loop::Function& kernel);

}  // namespace ferrule::cuda
