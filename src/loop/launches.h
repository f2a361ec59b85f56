#pragma once

#include "loop/stmt.h"

namespace ferrule::loop {

/// Moves each launch (see loop/gpu.h) into a function of its own, and leaves a call of the service "launch" that names
/// it by its place in the result. The parameters of those functions are all int64s or addresses.
std::vector<Function> outline_launches(Module& module);

}  // namespace ferrule::loop
