#pragma once

#include <string>
#include <vector>

namespace ferrule {

/// The folders of the process's own control group (version 2) and of each one above it. Any of them may set a limit.
std::vector<std::string> cgroup_folders();

}  // namespace ferrule
