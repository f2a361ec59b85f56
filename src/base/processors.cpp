#include "base/processors.h"

#include <sched.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>
#include <thread>

#include "base/cgroups.h"

namespace ferrule {
namespace {

int processors_in_mask() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
  return static_cast<int>(std::thread::hardware_concurrency());
}

/// A missing file or the word "max" reads as zero, which means no limit.
int processors_in_quota(int64_t quota, int64_t period) {
  return quota > 0 && period > 0 ? static_cast<int>(std::min<int64_t>((quota + period - 1) / period, INT_MAX))
                                 : INT_MAX;
}

int cgroup_v1_limit() {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
  std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  return processors_in_quota(quota, period);
}

int cgroup_v2_limit() {
  int limit = INT_MAX;
  for (const std::string& folder : cgroup_folders()) {
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(folder + "/cpu.max") >> quota >> period;
    limit = std::min(limit, processors_in_quota(quota, period));
  }
  return limit;
}

}  // namespace

int usable_processors() { return std::max(1, std::min({processors_in_mask(), cgroup_v1_limit(), cgroup_v2_limit()})); }

}  // namespace ferrule
