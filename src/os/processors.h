#pragma once

namespace ferrule {

/// How many threads this process can keep busy: the least of its affinity mask and its cgroup's quota.
int usable_processors();

}  // namespace ferrule
