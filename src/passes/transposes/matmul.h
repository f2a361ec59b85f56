#pragma once

#include "graph/value.h"

/// Rules that write a transpose into the equation of a matmul.
namespace ferrule::passes {

/// matmul(transpose(a), transpose(b)) = matmul(a, b)
Value transposes_before_matmul(Value y);

/// transpose(f(matmul(a, b))) = f(matmul(a, b)), for any chain f of elementwise nodes whose other operands are scalars.
Value transpose_after_matmul(Value y);

}  // namespace ferrule::passes
