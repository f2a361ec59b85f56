#pragma once

#include <cstdint>

namespace ferrule {

/// The most bytes that this process could hold: the least of the machine's memory and its cgroup's limit.
int64_t usable_memory();

}  // namespace ferrule
