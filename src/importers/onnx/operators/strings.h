#pragma once

#include "graph/builder.h"

/// The string cases of operators that mostly take numbers.
namespace ferrule::onnx {

Value equal_strings(Value a, Value b);
/// From strings to numbers, or the other way.
Value cast_strings(Value x, DType to);

}  // namespace ferrule::onnx
