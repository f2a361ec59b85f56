#include "tensor_cores.h"

#include <array>
#include <bit>

#include "loop/gpu.h"

namespace ferrule::emulator {
namespace {

using loop::group_members;
using loop::warp_groups;

/// One instruction takes two steps from each member.
constexpr int64_t depth = 2 * group_members;

double as_tf32(float x) { return std::bit_cast<float>(std::bit_cast<uint32_t>(x) & loop::tf32_bits); }

float toward_zero(double x) {
  constexpr int dropped_bits = 29;
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<uint64_t>(x) >> dropped_bits << dropped_bits));
}

}  // namespace

void multiply_on_tensor_cores(std::span<const ProductShare> warp) {
  const auto [numbers, steps, rows, columns] = warp[0];
  const auto factor = [&](int64_t group, int64_t k, int64_t first, int64_t pitch) {
    return as_tf32(warp[group * group_members + k / 2].numbers[first + k % 2 * pitch]);
  };
  for (int64_t step = 0; step < steps; step += 2) {
    for (int64_t column = 0; column < columns; ++column) {
      std::array<std::array<double, warp_groups>, depth> right;
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t group = 0; group < warp_groups; ++group) {
          right[k][group] = factor(group, k, steps * rows + step * columns + column, columns);
        }
      }
      for (int64_t line = 0; line < warp_groups * rows; ++line) {
        const int64_t group = line % warp_groups;
        const int64_t row = line / warp_groups;
        std::array<double, warp_groups> products = {};
        for (int64_t k = 0; k < depth; ++k) {
          const double left = factor(group, k, step * rows + row, rows);
          for (int64_t other = 0; other < warp_groups; ++other) products[other] += left * right[k][other];
        }
        for (int64_t other = 0; other < warp_groups; ++other) {
          float* sums = warp[group * group_members + other / 2].numbers + steps * (rows + columns);
          float& sum = sums[(2 * row + other % 2) * columns + column];
          sum = toward_zero(sum + products[other]);
        }
      }
    }
  }
}

}  // namespace ferrule::emulator
