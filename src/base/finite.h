#pragma once

#include <cmath>

#include "base/tensor.h"

namespace ferrule {

/// Whether no element is NaN or infinite. It is slow, and so for small tensors.
inline bool is_finite(const Tensor& tensor) {
  for (int64_t i = 0; is_float(tensor.dtype()) && i < tensor.size(); ++i) {
    if (!std::isfinite(tensor.at(i).real())) return false;
  }
  return true;
}

}  // namespace ferrule
