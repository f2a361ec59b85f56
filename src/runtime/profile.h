#pragma once

#include <cstdint>
#include <vector>

namespace ferrule::runtime {

struct StepTime {
  double seconds = 0;
  int64_t calls = 0;
};

/// An entry for each step of the description. Each run that is given it adds to the totals.
using Profile = std::vector<StepTime>;

}  // namespace ferrule::runtime
