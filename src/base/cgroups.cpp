#include "base/cgroups.h"

#include <fstream>

namespace ferrule {

std::vector<std::string> cgroup_folders() {
  std::ifstream groups("/proc/self/cgroup");
  std::string group;
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with("0::/")) group = line.substr(3);
  }
  for (std::vector<std::string> folders;; group.resize(group.rfind('/'))) {
    folders.push_back("/sys/fs/cgroup" + group);
    if (group.empty()) return folders;
  }
}

}  // namespace ferrule
