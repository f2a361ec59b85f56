#include "os/machine_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "os/cgroups.h"

namespace ferrule {
namespace {

/// A missing file or the word "max" reads as zero, which means no limit.
int64_t limit_in(const std::string& path) {
  int64_t bytes = 0;
  std::ifstream(path) >> bytes;
  return bytes > 0 ? bytes : INT64_MAX;
}

}  // namespace

int64_t usable_memory() {
  int64_t bytes = ::sysconf(_SC_PHYS_PAGES) * ::getpagesize();
  for (const std::string& folder : cgroup_folders("memory")) {
    bytes = std::min({bytes, limit_in(folder + "/memory.limit_in_bytes"), limit_in(folder + "/memory.max")});
  }
  return bytes;
}

}  // namespace ferrule
