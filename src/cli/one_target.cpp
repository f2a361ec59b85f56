#include "cli/one_target.h"

#include <algorithm>

#include "driver/compiler.h"

namespace ferrule::cli {

void keep_one_target(driver::Options& options) {
  if (options.target.find(',') == std::string::npos) return;
  const std::vector<Target> targets = driver::targets_of(options);
  options.target = targets[std::ranges::any_of(targets, can_run) ? best_runnable(targets) : 0].name;
}

}  // namespace ferrule::cli
