#include "schedule/cpu/register_tile.h"

#include <algorithm>

#include "loop/simplify.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

// Each row takes a general register for its address.
constexpr int max_rows = 8;
constexpr int max_vectors = 4;

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace

/// For a core that starts two multiply-adds and two loads a cycle, and takes four cycles over a multiply-add.
double TileShape::cycles_for(int64_t row_count, int64_t depth, int64_t column_count) const {
  const double busy = std::max({rows * vectors / 2.0, (rows + vectors) / 2.0, 4.0});
  // The panel comes from the second-level cache, which is never quite hidden. This also breaks ties.
  const double step = busy + 0.15 * vectors;
  const double start_and_store = 16 + rows * vectors;
  return static_cast<double>(ceil_div(row_count, rows) * ceil_div(column_count, columns())) *
         (static_cast<double>(depth) * step + start_and_store);
}

TileShape TileShape::best_for(const Target& target, const Dim& rows, const Dim& depth, const Dim& columns) {
  // The panels are packed for good, so the tile must suit any size that may come. Only a batch of images is taken at
  // its typical size: whatever the batch, it is a multiple of that.
  static constexpr int64_t many = 840;  // Every number of rows divides it.
  const auto size_for_cost = [](const Dim& size) {
    const int64_t typical = std::max<int64_t>(loop::estimate(size), 1);
    const bool is_multiple = typical >= 16 && loop::simplify(size % typical).is(0);
    return size.integer() || is_multiple ? typical : std::clamp<int64_t>(size->bounds.max, 1, many);
  };
  const int64_t row_count = size_for_cost(rows);
  const int64_t column_count = size_for_cost(columns);
  const auto cost = [&](const TileShape& tile) { return tile.cycles_for(row_count, many, column_count); };

  // A narrower vector that the columns fill is as fast as a wide one, and needs no mask.
  int lanes = target.vector_bytes / bytes_of(DType::F32);
  while (lanes > 4 && columns->bounds.max <= lanes / 2) lanes /= 2;
  TileShape best{1, 1, lanes};
  // A panel and the next one, which is being fetched, must share the second-level cache with the rows.
  const int64_t vectors_that_fit =
      target.l2_bytes * 2 / 5 / (std::max<int64_t>(loop::estimate(depth), 1) * target.vector_bytes);
  for (int vectors = 1; vectors <= std::clamp<int64_t>(vectors_that_fit, 2, max_vectors); ++vectors) {
    // Beside the sums: the panel's row, the broadcast value and, with no multiply-add, a product.
    const int free_registers = target.vector_registers - (target.has_fma ? 1 : 2);
    const int most_rows = std::clamp(free_registers / vectors - 1, 1, max_rows);
    for (int tile_rows = 1; tile_rows <= most_rows; ++tile_rows) {
      if (const TileShape tile{tile_rows, vectors, lanes}; cost(tile) < cost(best)) best = tile;
    }
  }
  return best;
}

RegisterTile::RegisterTile(loop::Builder& code, TileShape shape, std::vector<loop::Buffer> panels, Lookahead lookahead)
    : code_(code),
      shape_(shape),
      panels_(std::move(panels)),
      lookahead_(std::move(lookahead)),
      sums_(rows() * vectors()) {
  for (Expr& sum : sums_) sum = code.local("sum", loop::constant({DType::F32, shape.lanes}, 0));
}

void RegisterTile::accumulate(std::span<const loop::Buffer> rows, const Expr& stride, const Expr& first,
                              const Expr& steps) {
  std::vector<loop::Buffer> panels;
  for (const loop::Buffer& panel : panels_)
    panels.push_back({code_.let("panel", panel.advanced(first * shape_.columns()).pointer)});
  const auto take_step = [&](const Expr& step) {
    std::vector<Expr> weights(vectors());
    for (int v = 0; v < vectors(); ++v) {
      const Expr start = loop::simplify(step * shape_.columns() + v % shape_.vectors * shape_.lanes);
      weights[v] = code_.let("right", panels[v / shape_.vectors][loop::ramp(start, 1, shape_.lanes)]);
    }
    for (int r = 0; r < shape_.rows; ++r) {
      const Expr left = code_.let("left", loop::splat(rows[r][loop::simplify(step * stride)], shape_.lanes));
      for (int v = 0; v < vectors(); ++v) code_.assign(sum(r, v), loop::multiply_add(left, weights[v], sum(r, v)));
    }
  };

  const int unroll = panels.size() == 1 && loop::simplify(steps % 2).is(0) ? 2 : 1;
  code_.range("step", 0, steps, unroll, [&](const Expr& step) {
    if (lookahead_.start.pointer.defined()) {
      code_.prefetch(lookahead_.start, (first + step) * lookahead_.elements_per_step, 2);
    }
    for (int i = 0; i < unroll; ++i) take_step(step + i);
  });
}

}  // namespace ferrule::cpu
