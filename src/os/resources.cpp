#include "os/resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>
#include <thread>

#include "os/cgroups.h"

namespace ferrule {
namespace {

int processors_in_mask() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
  return static_cast<int>(std::thread::hardware_concurrency());
}

/// A group has the files of one version of cgroups. A missing file or the word "max" reads as zero, which means no
/// limit.
int processors_in_quota(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
  std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  std::ifstream(folder + "/cpu.max") >> quota >> period;
  return quota > 0 && period > 0 ? static_cast<int>(std::min<int64_t>((quota + period - 1) / period, INT_MAX))
                                 : INT_MAX;
}

/// A missing file or the word "max" reads as zero, which means no limit.
int64_t limit_in(const std::string& path) {
  int64_t bytes = 0;
  std::ifstream(path) >> bytes;
  return bytes > 0 ? bytes : INT64_MAX;
}

}  // namespace

int usable_processors() {
  int count = processors_in_mask();
  for (const std::string& folder : cgroup_folders("cpu")) count = std::min(count, processors_in_quota(folder));
  return std::max(1, count);
}

int cores_among(int processors) {
  int has_two_threads = 0;
  std::ifstream("/sys/devices/system/cpu/smt/active") >> has_two_threads;
  return has_two_threads != 0 ? (processors + 1) / 2 : processors;
}

int current_processor() { return sched_getcpu(); }

void leave_processor(int processor) {
  cpu_set_t allowed;
  if (processor < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(processor, &others);
  if (CPU_COUNT(&others) > 0 && sched_setaffinity(0, sizeof others, &others) == 0) {
    sched_setaffinity(0, sizeof allowed, &allowed);
  }
}

int64_t usable_memory() {
  int64_t bytes = ::sysconf(_SC_PHYS_PAGES) * ::getpagesize();
  for (const std::string& folder : cgroup_folders("memory")) {
    bytes = std::min({bytes, limit_in(folder + "/memory.limit_in_bytes"), limit_in(folder + "/memory.max")});
  }
  return bytes;
}

}  // namespace ferrule
