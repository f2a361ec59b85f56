#include "schedule/cuda/tiling.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "loop/gpu.h"
#include "loop/simplify.h"
#include "schedule/cuda/tiling_cost.h"

namespace ferrule::cuda {
namespace {

constexpr auto tile_sizes = std::to_array<int64_t>({128, 64, 32, Tiling::least_rows});
constexpr auto thread_tiles = std::to_array<std::pair<int64_t, int64_t>>({{8, 8}, {8, 4}, {4, 4}});
/// A warp's tile has 8 times as many rows, and 4 times as many columns.
constexpr auto tensor_thread_tiles =
    std::to_array<std::pair<int64_t, int64_t>>({{8, 16}, {8, 8}, {4, 16}, {4, 8}, {2, 8}, {4, 4}, {2, 4}});
constexpr auto slice_depths = std::to_array<int64_t>({32, 16, 8, 4});
constexpr auto part_counts = std::to_array<int64_t>({1, 2, 3, 4, 5, 6, 8, 9, 12, 16, 18, 24, 32, 64, 128});
constexpr int64_t least_threads = 64;
constexpr int64_t most_tile_threads = 512;
/// A line of a slab must be this long to be read from memory in whole sectors.
constexpr int64_t least_slab_depth = 16;
constexpr double growth_to_large = 256;

std::vector<Tiling> candidates(const ProductForm& form) {
  const DType dtype = form.left.dtype();
  const int64_t greatest_depth = form.depth.size()->bounds.max;
  std::vector<Tiling> all;
  const auto add_slicings = [&](Tiling tiling) {
    for (; tiling.threads() <= most_tile_threads; tiling.slices *= 2) {
      for (const int64_t depth : slice_depths) {
        tiling.slice_depth = depth;
        if (tiling.threads() < least_threads || tiling.slab_depth() < least_slab_depth) continue;
        if (depth < tiling.steps_per_read()) continue;
        const bool has_room = 2 * tiling.stage_elements() * bytes_of(dtype) <= loop::max_shared_bytes;
        tiling.stages = has_room && greatest_depth > tiling.slab_depth() ? 2 : 1;
        tiling.carries_sums = dtype == DType::F32 && greatest_depth > tiling.slices * tiling.longest_run(form);
        all.push_back(tiling);
      }
    }
  };
  for (const int64_t rows : tile_sizes) {
    for (const int64_t columns : tile_sizes) {
      for (const auto& [thread_rows, thread_columns] : thread_tiles) {
        const Tiling tiling{rows, columns, thread_rows, thread_columns};
        if (tiling.slice_threads() >= loop::warp_size / 2) add_slicings(tiling);
      }
      for (const auto& [thread_rows, thread_columns] : tensor_thread_tiles) {
        const bool has_whole_warps =
            rows >= thread_rows * loop::warp_groups && columns >= thread_columns * loop::group_members;
        if (form.allowed == Arithmetic::Scalar || !has_whole_warps) continue;
        add_slicings({.rows = rows,
                      .columns = columns,
                      .thread_rows = thread_rows,
                      .thread_columns = thread_columns,
                      .arithmetic = form.allowed});
      }
    }
  }
  return all;
}

Tiling quickest(const ProductForm& form, const TilingCost& cost, std::span<const int64_t> choices_of_parts) {
  Tiling best;
  double least = HUGE_VAL;
  for (const Tiling& tiling : candidates(form)) {
    if (!cost.fits(tiling)) continue;
    for (const int64_t parts : choices_of_parts) {
      const double cycles = cost.cycles(tiling, parts);
      if (cycles >= least) continue;
      least = cycles;
      best = tiling;
      best.parts = parts;
    }
  }
  return best;
}

}  // namespace

Shape Tiling::grid(const ProductForm& form) const {
  return simplified(
      {form.batch.size(), loop::ceil_div(form.rows.size(), rows), loop::ceil_div(form.columns.size(), columns)});
}

Dim Tiling::slabs(const ProductForm& form) const {
  return loop::simplify(loop::ceil_div(form.depth.size(), slab_depth()));
}

Tiling Tiling::best_for(const ProductForm& form, const Target& target) {
  Tiling best = quickest(form, {form, target, 1}, part_counts);
  if (best.parts.is(1)) return best;
  const Dim tiles = loop::max(product(best.grid(form)), 1);
  const Dim to_fill_as_many_blocks = loop::floor_div(best.parts * loop::estimate(tiles), tiles);
  best.parts = loop::simplify(loop::clamp(to_fill_as_many_blocks, 1, best.parts));
  return best;
}

Tiling Tiling::best_for_small(const ProductForm& form, const Target& target) {
  return quickest(form, {form, target, 0}, part_counts);
}

Tiling Tiling::best_for_large(const ProductForm& form, const Target& target) {
  return quickest(form, {form, target, growth_to_large}, std::span(part_counts).first(1));
}

}  // namespace ferrule::cuda
