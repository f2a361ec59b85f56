#pragma once

#include "schedule/cuda/tiling.h"

namespace ferrule::cuda {

/// A product at definite sizes, which estimates what each tiling of it would cost. The constants were fitted to timings
/// on an H100, as docs/kernels.md describes.
class TilingCost {
 public:
  /// The sizes are `growth` times the typical ones, in so far as they can vary.
  TilingCost(const ProductForm& form, const Target& target, double growth);

  /// Whether a block fits in a multiprocessor's registers and shared memory.
  bool fits(const Tiling& tiling) const;
  double cycles(const Tiling& tiling, int64_t parts) const;

 private:
  /// How many times each thread loads from a factor for one slab.
  double left_loads(const Tiling& tiling) const;
  double right_loads(const Tiling& tiling) const;
  double thread_registers(const Tiling& tiling) const;
  /// For `blocks` that run on one multiprocessor together, and each go through `slabs`.
  double wave_cycles(const Tiling& tiling, double blocks, double slabs) const;

  double multiprocessors_;
  double batch_;
  double rows_;
  double columns_;
  double depth_;
  int64_t element_bytes_;
  // The elements that one load fetches.
  int left_lanes_;
  int right_lanes_;
  bool has_windows_;
};

}  // namespace ferrule::cuda
