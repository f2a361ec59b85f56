#pragma once

#include "schedule/cpu/reduction_nest.h"

namespace ferrule::cpu {

/// Whether neighbouring results along the last axis can be one vector, and that beats vectors along a reduced axis.
bool prefers_vectors_of_results(const ReductionNest& nest, int lanes);

/// Any reduction, from its formula alone.
void write_reduction(KernelWriter& kernel, const ReductionNest& nest);

}  // namespace ferrule::cpu
