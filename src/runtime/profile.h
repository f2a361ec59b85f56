#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

namespace ferrule::runtime {

/// One call of a step of the description.
struct StepCall {
  int64_t step;
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;

  double seconds() const { return std::chrono::duration<double>(end - start).count(); }
};

/// The calls of one run, in order. A run that is given it replaces what it holds.
using Profile = std::vector<StepCall>;

}  // namespace ferrule::runtime
