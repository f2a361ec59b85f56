#pragma once

#include <cstdint>

namespace ferrule {

/// How many threads this process can keep busy: the least of its affinity mask and its cgroup's quota.
int usable_processors();

/// How many cores that many processors are at the least, where a core may run two threads.
int cores_among(int processors);

/// The number of the processor that this thread is on just now, or -1.
int current_processor();
/// Moves this thread to another of the processors that it may use, if there is one. It is not held there.
void leave_processor(int processor);

/// The most bytes that this process could hold: the least of the machine's memory and its cgroup's limit.
int64_t usable_memory();

}  // namespace ferrule
