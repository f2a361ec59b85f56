#pragma once

#include <map>

#include "graph/program.h"

namespace ferrule::bridges {

/// What native code would check and compute for a program, and so what an engine answers for in its place.
struct Workload {
  std::vector<std::pair<Requirement, Origin>> checks;
  // At the typical sizes. A multiply-add counts as two.
  int64_t flops = 0;
  int64_t bytes = 0;
  std::map<int, int64_t> flops_by_source;
};

/// For a program with no regions.
Workload workload_of(const Program& program);

}  // namespace ferrule::bridges
