#pragma once

#include "graph/builder.h"

namespace ferrule::paddle {

/// PaddleSlim's older files multiply the codes of an input by weights that are whole numbers in a float tensor, and
/// scale the sums afterwards. This gives such weights as bytes, and any others as they are.
Value weights_for(Value input, Value weights);

}  // namespace ferrule::paddle
