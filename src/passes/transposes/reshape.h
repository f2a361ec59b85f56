#pragma once

#include "graph/value.h"

namespace ferrule::passes {

/// reshape(transpose(x, p), shape) as a transpose of a reshape of x. That takes a reshape which only splits axes, adds
/// or drops axes of size 1, and merges axes that are neighbours in x too. For any other the result is absent.
Value transpose_after_reshape(Value x, const Axes& p, const Shape& shape);

}  // namespace ferrule::passes
