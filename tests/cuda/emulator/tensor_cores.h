#pragma once

#include <cstdint>
#include <span>

namespace ferrule::emulator {

/// What one thread brings to a loop::WarpProduct.
struct ProductShare {
  float* numbers = nullptr;  ///< Its operands, end to end.
  int64_t steps = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

/// Updates the sums of each thread of a warp.
void multiply_on_tensor_cores(std::span<const ProductShare> warp);

}  // namespace ferrule::emulator
