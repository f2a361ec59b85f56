#pragma once

#include "target/target.h"

/// How fast this machine can go, found by timing generated code. The target must be one that it can run.
namespace ferrule::cli {

/// Floating-point operations a second, of float32 multiply-adds on registers. It takes about 50 ms.
double measure_arithmetic_limit(const Target& target, int threads);

/// Bytes a second, read from a buffer that is too large for the caches. It takes 256 MiB or more for a moment.
double measure_memory_limit(const Target& target, int threads);

}  // namespace ferrule::cli
