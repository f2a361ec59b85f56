#include "os/cgroups.h"

#include <gmock/gmock.h>

#include <sstream>

namespace ferrule {
namespace {

using testing::ElementsAre;

std::vector<std::string> folders(std::string_view controller, const std::string& groups, const std::string& mounts) {
  std::istringstream group_lines(groups);
  std::istringstream mount_lines(mounts);
  return cgroup_folders(controller, group_lines, mount_lines);
}

TEST(Cgroups, Version1GivesTheControllersOwnGroupAndItsAncestors) {
  const std::string groups = "5:cpuset:/other\n4:memory:/jobs/a:b\n2:cpu,cpuacct:/batch\n";
  const std::string mounts =
      "20 1 0:9 / /tmp rw - tmpfs tmpfs rw,memory\n"
      "37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
      "39 36 0:35 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
      "40 36 0:36 / /cg/mem rw - cgroup cgroup rw,memory\n";
  EXPECT_THAT(folders("memory", groups, mounts), ElementsAre("/cg/mem/jobs/a:b", "/cg/mem/jobs", "/cg/mem"));
  EXPECT_THAT(folders("cpu", groups, mounts),
              ElementsAre("/sys/fs/cgroup/cpu,cpuacct/batch", "/sys/fs/cgroup/cpu,cpuacct"));
}

TEST(Cgroups, AContainerSeesOnlyWhatIsBelowItsOwnGroup) {
  const std::string mounts = "40 36 0:36 /docker/1f /cg ro - cgroup cgroup rw,memory\n";
  EXPECT_THAT(folders("memory", "4:memory:/docker/1f\n", mounts), ElementsAre("/cg"));
  EXPECT_THAT(folders("memory", "4:memory:/docker/1f/worker\n", mounts), ElementsAre("/cg/worker", "/cg"));
}

TEST(Cgroups, Version2HasEveryController) {
  const std::string mounts = "30 20 0:26 / /cg rw - cgroup2 cgroup2 rw,nsdelegate\n";
  EXPECT_THAT(folders("cpu", "0::/system.slice/app\n", mounts),
              ElementsAre("/cg/system.slice/app", "/cg/system.slice", "/cg"));
  EXPECT_THAT(folders("cpu", "0::/\n", mounts), ElementsAre("/cg"));
}

}  // namespace
}  // namespace ferrule
