#pragma once

#include <map>

#include "tuning/testbed.h"

namespace ferrule::tuning {

/// Seconds for a few of the samples together.
struct Times {
  double whole = 0;
  /// By key. A layer is absent if it did not run, or if the model does not name its nodes.
  std::map<std::string, double> layers;
};

/// The builds take turns, and each time is the least of several, which other work on the machine disturbs the least.
std::vector<Times> race(const Testbed& testbed, std::span<const Testbed::Build* const> builds);

}  // namespace ferrule::tuning
