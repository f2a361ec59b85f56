#pragma once

#include "base/target.h"
#include "schedule/cuda/product_form.h"

namespace ferrule::cuda {

/// How a product is cut up. A block has a tile of the result, and goes through its depth a slab at a time.
struct Tiling {
  /// A thread has this many rows of the tile, and as many columns: one 128-bit load of each feeds 16 multiply-adds.
  static constexpr int64_t per_thread = 4;
  static constexpr int64_t slab_depth = 16;

  int64_t rows = 0;
  int64_t columns = 0;
  /// Where there are too few tiles to fill the GPU, several blocks take a part of the depth each. It is a constant, or
  /// falls to 1 as the sizes grow.
  Dim parts = int64_t{1};

  /// The one that is quickest at the typical sizes, by a rough count of cycles.
  static Tiling best_for(const ProductForm& form, const Target& target);

  int64_t threads() const { return rows * columns / (per_thread * per_thread); }
  /// The tiles along the batch, the rows and the columns.
  Shape grid(const ProductForm& form) const;
  static Dim slabs(const ProductForm& form);
};

}  // namespace ferrule::cuda
