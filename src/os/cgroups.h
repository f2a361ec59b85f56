#pragma once

#include <istream>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

/// The folders of the process's own control group and of each one above it, any of which may set a limit. They are
/// those of version 2, and those of the version 1 hierarchy that has `controller`, such as "memory".
std::vector<std::string> cgroup_folders(std::string_view controller);

/// The same, from the text of /proc/self/cgroup and of /proc/self/mountinfo.
std::vector<std::string> cgroup_folders(std::string_view controller, std::istream& groups, std::istream& mounts);

}  // namespace ferrule
