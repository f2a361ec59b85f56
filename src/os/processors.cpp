#include "os/processors.h"

#include <sched.h>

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

}  // namespace

int usable_processors() {
  int count = processors_in_mask();
  for (const std::string& folder : cgroup_folders("cpu")) count = std::min(count, processors_in_quota(folder));
  return std::max(1, count);
}

}  // namespace ferrule
