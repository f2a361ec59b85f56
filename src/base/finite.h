#pragma once

#include "base/tensor.h"

namespace ferrule {

/// Whether no element is NaN or infinite.
bool is_finite(const Tensor& tensor);

}  // namespace ferrule
