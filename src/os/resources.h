#pragma once

#include <cstdint>

namespace ferrule {

/// How many threads this process can keep busy: the least of its affinity mask and its cgroup's quota.
int usable_processors();

/// How many cores that many processors are at the least, where a core may run two threads.
int cores_among(int processors);

/// The most bytes that this process could hold: the least of the machine's memory and its cgroup's limit.
int64_t usable_memory();

}  // namespace ferrule
