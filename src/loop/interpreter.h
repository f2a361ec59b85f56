#pragma once

#include <span>

#include "loop/stmt.h"

namespace ferrule::loop {

/// Runs a function that calls nothing, on one thread. A pointer is passed as a Scalar of type Handle. A failed Check
/// throws its Error.
void interpret(const Function& function, std::span<const Scalar> arguments);

}  // namespace ferrule::loop
