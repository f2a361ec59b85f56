#pragma once

#include <map>
#include <string>
#include <vector>

namespace ferrule {

int process_id();
int thread_id();

/// Makes this process the command, which is looked for on PATH, with `variables` added to its environment. So signals
/// reach the command, and its exit status is the process's. It returns only if the command cannot start, with the
/// cause in `errno`.
void become(const std::vector<std::string>& command, const std::map<std::string, std::string>& variables);

}  // namespace ferrule
