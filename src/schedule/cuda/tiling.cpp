#include "schedule/cuda/tiling.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "loop/gpu.h"
#include "loop/simplify.h"

namespace ferrule::cuda {
namespace {

constexpr auto tile_sizes =
    std::to_array<std::pair<int64_t, int64_t>>({{64, 64}, {32, 64}, {64, 32}, {32, 32}, {16, 64}});
constexpr int64_t most_parts = 32;

// Round figures for recent GPUs, in cycles where they are times.
constexpr double schedulers = 4;  // Each issues an instruction of one warp in a cycle.
constexpr double instructions_for_a_fetch = 12;
constexpr double memory_latency = 700;
constexpr double launch_latency = 3000;
constexpr double cached_elements_in_a_cycle = 500;

double typical(const Dim& size) { return static_cast<double>(std::max<int64_t>(loop::estimate(size), 1)); }

double cycles_for(const Tiling& tiling, int64_t parts, const ProductForm& form, const Target& target) {
  const auto threads = static_cast<double>(tiling.threads());
  const double fetches = static_cast<double>((tiling.rows + tiling.columns) * Tiling::slab_depth) / threads;
  const double instructions =
      Tiling::slab_depth * (Tiling::per_thread * Tiling::per_thread + 2) + fetches * instructions_for_a_fetch;
  const double blocks = typical(product(tiling.grid(form))) * static_cast<double>(parts);
  const double warps = std::ceil(blocks / target.multiprocessors) * threads / loop::warp_size;
  const double slab = std::max(instructions * warps / schedulers, std::max(instructions, memory_latency));
  const double cycles = slab * (std::ceil(typical(Tiling::slabs(form)) / static_cast<double>(parts)) + 1);
  if (parts == 1) return cycles;
  const double partial_sums = blocks * static_cast<double>(tiling.rows * tiling.columns);
  return cycles + launch_latency + 2 * partial_sums / cached_elements_in_a_cycle;
}

}  // namespace

Shape Tiling::grid(const ProductForm& form) const {
  return simplified(
      {form.batch.size(), loop::ceil_div(form.rows.size(), rows), loop::ceil_div(form.columns.size(), columns)});
}

Dim Tiling::slabs(const ProductForm& form) { return loop::simplify(loop::ceil_div(form.depth.size(), slab_depth)); }

Tiling Tiling::best_for(const ProductForm& form, const Target& target) {
  Tiling best;
  int64_t best_parts = 1;
  double least_cycles = HUGE_VAL;
  for (const auto& [rows, columns] : tile_sizes) {
    for (int64_t parts = 1; parts <= most_parts; ++parts) {
      const double cycles = cycles_for({rows, columns}, parts, form, target);
      if (cycles < least_cycles)
        std::tie(best, best_parts, least_cycles) = std::tuple(Tiling{rows, columns}, parts, cycles);
    }
  }
  const Dim tiles = loop::max(product(best.grid(form)), 1);
  const Dim to_fill_as_many_blocks = loop::floor_div(best_parts * loop::estimate(tiles), tiles);
  if (best_parts > 1) best.parts = loop::simplify(loop::clamp(to_fill_as_many_blocks, 1, best_parts));
  return best;
}

}  // namespace ferrule::cuda
