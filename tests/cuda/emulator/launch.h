#pragma once

#include <span>

#include "kernel.h"
#include "memory.h"

namespace ferrule::emulator {

/// Runs every block, in an order of its own. The first and the last get thorough scrutiny, and so do the others while
/// the launch has made few accesses. Throws whatever a GPU would punish, or might.
void run_launch(Kernel& kernel, const Extents& grid, const Extents& block, std::span<const int64_t> arguments,
                Memory& memory);

}  // namespace ferrule::emulator
