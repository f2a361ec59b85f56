#pragma once

#include <string>

#include "layer.h"

namespace ferrule::cudnn {

struct Matrices {
  Product product;
  bool is_swapped = false;  ///< The equation's second operand is the left factor.
};

/// A contraction such as "abc,cd->abd" as a batch of matrix products. Refuses one whose elements would have to move.
/// The answer depends on the letters alone, and so holds for all sizes.
Matrices as_matrices(const std::string& equation, const Dims& first, const Dims& second, bool has_bias);

}  // namespace ferrule::cudnn
