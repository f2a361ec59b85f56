#include "os/cgroups.h"

#include <fstream>
#include <sstream>

#include "base/lists.h"

namespace ferrule {
namespace {

bool is_listed(std::string_view item, const std::string& list) {
  return ("," + list + ",").find("," + std::string(item) + ",") != std::string::npos;
}

/// A line of mountinfo, as proc(5) describes it.
struct Mount {
  std::string root;  ///< The folder of the file system that appears at `point`.
  std::string point;
  std::string type;
  std::string options;

  explicit Mount(const std::string& line) {
    std::istringstream fields(line);
    std::string skipped;
    fields >> skipped >> skipped >> skipped >> root >> point;
    while (fields >> skipped && skipped != "-") {
    }
    fields >> type >> skipped >> options;
  }
};

/// A container often has only its own group mounted, and then `root` is the start of the group's path.
void add_folders(std::vector<std::string>& folders, const Mount& mount, const std::string& group) {
  const std::string root = mount.root == "/" ? "" : mount.root;
  std::string below = group != "/" && group.starts_with(root + "/") ? group.substr(root.size()) : "";
  for (; !below.empty(); below.resize(below.rfind('/'))) folders.push_back(mount.point + below);
  folders.push_back(mount.point);
}

}  // namespace

std::vector<std::string> cgroup_folders(std::string_view controller) {
  std::ifstream groups("/proc/self/cgroup");
  std::ifstream mounts("/proc/self/mountinfo");
  return cgroup_folders(controller, groups, mounts);
}

std::vector<std::string> cgroup_folders(std::string_view controller, std::istream& groups, std::istream& mounts) {
  std::string version1_group;
  std::string version2_group;
  for (std::string number, controllers, path;
       std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (number == "0") version2_group = path;
    if (is_listed(controller, controllers)) version1_group = path;
  }
  std::vector<std::string> folders;
  for (std::string line; std::getline(mounts, line);) {
    if (line.find(" - cgroup") == std::string::npos) continue;
    const Mount mount(line);
    if (mount.type == "cgroup2") add_folders(folders, mount, version2_group);
    if (mount.type == "cgroup" && is_listed(controller, mount.options)) add_folders(folders, mount, version1_group);
  }
  return folders;
}

}  // namespace ferrule
