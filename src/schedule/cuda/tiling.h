#pragma once

#include "schedule/cuda/product_form.h"
#include "target/target.h"

namespace ferrule::cuda {

/// How a product is cut up. A block has a tile of the result, and goes through its depth a slab at a time.
struct Tiling {
  static constexpr int64_t least_rows = 16;
  /// The largest power of two of float32 that fits in shared memory.
  static constexpr int64_t most_shared_sums = 8192;

  int64_t rows = 0;
  int64_t columns = 0;
  // A thread's own part of the tile. A larger one reads shared memory less often, and takes more registers.
  int64_t thread_rows = 0;
  int64_t thread_columns = 0;
  /// Sliced-K: a small tile is covered by several sets of threads, which each take a slice of every slab.
  int64_t slices = 1;
  int64_t slice_depth = 0;
  /// With room for two slabs, the next can be stored while some warps still read the last.
  int64_t stages = 1;
  /// Split-K: where the GPU would still be idle, several blocks take a part of the depth each, at the cost of a second
  /// launch. It is a constant, or falls to 1 as the sizes grow.
  Dim parts = int64_t{1};
  /// Whether a thread may have more terms than the form's `longest_sum`, and so needs a second set of sums.
  bool carries_sums = false;
  Arithmetic arithmetic = Arithmetic::Scalar;

  /// The one that is quickest at the typical sizes, by a count of cycles.
  static Tiling best_for(const ProductForm& form, const Target& target);
  /// The same for a run whose sizes are as small as they can be, or far larger.
  static Tiling best_for_small(const ProductForm& form, const Target& target);
  static Tiling best_for_large(const ProductForm& form, const Target& target);

  bool uses_tensor_cores() const { return arithmetic != Arithmetic::Scalar; }
  /// On tensor cores a thread reads the factors of half as many columns as it has sums for.
  int64_t read_columns() const { return uses_tensor_cores() ? thread_columns / 2 : thread_columns; }
  /// The steps that a thread reads in one vector, or that the members of a group read between them.
  int64_t steps_per_read() const { return uses_tensor_cores() ? Lanes::most * loop::group_members : Lanes::most; }
  /// The steps of the depth that one set of sums may take.
  int64_t longest_run(const ProductForm& form) const {
    return uses_tensor_cores() ? form.longest_sum * loop::group_members : form.longest_sum;
  }

  int64_t sums_per_thread() const { return thread_rows * thread_columns; }
  int64_t slice_threads() const { return rows * columns / sums_per_thread(); }
  int64_t threads() const { return slices * slice_threads(); }
  int64_t slab_depth() const { return slices * slice_depth; }
  Dim slabs(const ProductForm& form) const;
  /// The tiles along the batch, the rows and the columns.
  Shape grid(const ProductForm& form) const;

  /// The room for one line of a slab. The padding spreads the lines over the banks, and keeps vectors aligned.
  static int64_t pitch(int64_t steps) { return steps + Lanes::most; }
  /// The same for a slab that lies along its lines: the padding after each vector's worth of steps.
  int64_t skew() const { return uses_tensor_cores() ? loop::warp_groups : 0; }
  int64_t slab_elements(int64_t lines) const {
    return std::max(lines * pitch(slab_depth()), slab_depth() * (lines + skew() / Lanes::most));
  }
  int64_t stage_elements() const { return slab_elements(rows) + slab_elements(columns); }
  /// Sums that do not fit in shared memory together go through it half the rows at a time.
  int64_t rounds() const {
    return thread_rows > Lanes::most && threads() * sums_per_thread() > most_shared_sums ? 2 : 1;
  }
  /// The room for one row of them.
  int64_t sums_pitch() const { return uses_tensor_cores() ? pitch(columns) : columns; }
  int64_t shared_elements() const {
    return std::max(stages * stage_elements(), slices * rows / rounds() * sums_pitch());
  }
};

/// One launch, with a block for each part of each tile. In a run that has several parts, it leaves their sums in
/// `partial`, by part, batch, row and column. Otherwise it writes the kernel's result.
void write_tiles(KernelWriter& kernel, const ProductForm& form, const Tiling& tiling, const Stored& partial);

}  // namespace ferrule::cuda
