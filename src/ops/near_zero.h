#pragma once

#include "graph/value.h"

/// Functions that keep their precision near zero, where the plain formula cancels.
namespace ferrule::ops {

/// log(1 + x)
Value log1p(Value x);
/// exp(x) - 1
Value expm1(Value x);

}  // namespace ferrule::ops
