#include "schedule/cpu/loop_nest.h"

#include <algorithm>

#include "loop/simplify.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

// Wider tiles take four times the code, which only a large tensor pays for.
constexpr int usual_side = 8;
constexpr int64_t least_elements_for_wide_tiles = 1 << 16;
// The value is written out once for each row of a tile.
constexpr int64_t max_cycles = 6;
// A task covers a whole cache line of the shorter axis, and a run of the longer that the prefetcher can follow.
constexpr int64_t short_block = 16;
constexpr int64_t long_block = 256;

/// The last loop runs along the result's memory, and the one before it along the input's.
void write_tiles(KernelWriter& kernel, const LoopNest& nest, int side) {
  loop::Builder& code = kernel.code;
  const size_t read = nest.variables.size() - 2;
  const size_t written = read + 1;
  const bool is_written_longer = loop::estimate(nest.extents[written]) > loop::estimate(nest.extents[read]);
  const auto [longer, shorter] = is_written_longer ? std::pair(written, read) : std::pair(read, written);
  // The threads divide the longer axis, as the kernels before and after do with an image's pixels.
  Shape tasks(nest.extents.begin(), nest.extents.begin() + read);
  tasks.push_back(loop::simplify(loop::ceil_div(nest.extents[longer], long_block)));
  tasks.push_back(loop::simplify(loop::ceil_div(nest.extents[shorter], short_block)));

  spread(
      kernel, tasks, std::min(loop::estimate(nest.extents[longer]), long_block) * short_block / 2,
      [&](const Index& task) {
        const loop::Substitution outer = nest.bind(std::span(task).first(read));
        // The last tile steps back over its neighbour and writes the same values again, which is harmless from any
        // thread.
        const auto for_each_tile = [&](size_t axis, const Expr& number, int64_t block, loop::Builder::LoopBody body) {
          code.range("tile", number * block, loop::min((number + 1) * block, nest.extents[axis]), side,
                     [&](const Expr& first) { body(code.let("first", loop::min(first, nest.extents[axis] - side))); });
        };
        for_each_tile(shorter, task.back(), short_block, [&](const Expr& on_shorter) {
          for_each_tile(longer, task[read], long_block, [&](const Expr& on_longer) {
            const Expr& top = is_written_longer ? on_shorter : on_longer;
            const Expr& left = is_written_longer ? on_longer : on_shorter;
            std::vector<Expr> vectors(side);
            for (int i = 0; i < side; ++i) {
              const Binding down{
                  outer + loop::Substitution{{nest.variables[written], left + i}}, nest.variables[read], {top, side}};
              vectors[i] = code.let("column", vectorise(nest.value, down));
            }
            vectors = turned_over(code, std::move(vectors));
            for (int i = 0; i < side; ++i) {
              const Binding across{
                  outer + loop::Substitution{{nest.variables[read], top + i}}, nest.variables[written], {left, side}};
              store_vector(code, nest.place, across, vectors[i]);
            }
          });
        });
      });
}

}  // namespace

// Swaps the off-diagonal blocks of size 1, 2, 4 and so on, which are the shuffles that processors are quickest at.
std::vector<Expr> turned_over(loop::Builder& code, std::vector<Expr> rows) {
  const int side = static_cast<int>(rows.size());
  for (int block = 1; block < side; block *= 2) {
    std::vector<int> upper(side);
    std::vector<int> lower(side);
    for (int lane = 0; lane < side; ++lane) {
      upper[lane] = (lane & block) == 0 ? lane : side + lane - block;
      lower[lane] = upper[lane] + block;
    }
    for (int row = 0; row < side; ++row) {
      if ((row & block) != 0) continue;
      const std::vector<Expr> pair = {rows[row], rows[row + block]};
      rows[row] = code.let("turned", loop::shuffle(pair, upper));
      rows[row + block] = code.let("turned", loop::shuffle(pair, lower));
    }
  }
  return rows;
}

bool write_as_transpose(KernelWriter& kernel, LoopNest nest, FunctionRef<void()> fallback) {
  if (kernel.lanes() == 1 || bits_of(nest.value.dtype()) != 32 || cycles_of(nest.value) > max_cycles) return false;
  const auto is_along_input = [&](const Expr& variable) {
    return is_contiguous_along(nest.value, variable) && loop::depends_on(nest.value, variable);
  };
  if (is_contiguous_along(nest.value, nest.variables.back())) return false;
  const auto read = std::ranges::find_if(nest.variables, is_along_input);
  if (read == nest.variables.end()) return false;
  std::swap(nest.extents[read - nest.variables.begin()], nest.extents.end()[-2]);
  std::swap(*read, nest.variables.end()[-2]);

  const auto suits_wide_tiles = [](const Dim& extent) { return loop::estimate(extent) >= 2 * short_block; };
  const bool is_large = std::ranges::all_of(std::span(nest.extents).last(2), suits_wide_tiles) &&
                        loop::estimate(product(nest.extents)) >= least_elements_for_wide_tiles;
  const int side = std::min<int>(kernel.lanes(), is_large ? short_block : usual_side);
  const Expr fits = loop::simplify(nest.extents.end()[-2] >= side && nest.extents.back() >= side);
  kernel.code.when(fits, [&] { write_tiles(kernel, nest, side); }, fallback);
  return true;
}

}  // namespace ferrule::cpu
