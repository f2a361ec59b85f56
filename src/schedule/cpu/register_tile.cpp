#include "schedule/cpu/register_tile.h"

#include <algorithm>

#include "base/multiples.h"
#include "loop/packed.h"
#include "loop/simplify.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

// Each row takes a general register for its address.
constexpr int max_rows = 8;
constexpr int max_vectors = 4;

Expr add_products(const Expr& left, const Expr& right, const Expr& sum) {
  return left.type() == sum.type() ? loop::multiply_add(left, right, sum) : loop::dot_product(left, right, sum);
}

/// Whether one instruction multiplies and adds, so that the product needs no register.
bool is_fused(const Target& target, const Arithmetic& arithmetic) {
  return arithmetic.sum == DType::F32 ? target.has_fma : target.byte_dot != ByteDot::None;
}

std::vector<Expr> new_sums(loop::Builder& code, const TileShape& shape, int count) {
  std::vector<Expr> sums(count);
  for (Expr& sum : sums) sum = code.local("sum", loop::constant({shape.arithmetic.sum, shape.lanes}, 0));
  return sums;
}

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

TileShape TileShape::best_for(const Target& target, const Dim& rows, const Dim& depth, const Dim& columns,
                              const Arithmetic& arithmetic) {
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
  TileShape best{1, 1, lanes, arithmetic};
  // A panel and the next one, which is being fetched, must share the second-level cache with the rows.
  const int64_t vectors_that_fit =
      target.l2_bytes * 2 / 5 / (std::max<int64_t>(loop::estimate(depth), 1) * target.vector_bytes);
  for (int vectors = 1; vectors <= std::clamp<int64_t>(vectors_that_fit, 2, max_vectors); ++vectors) {
    // Beside the sums: the panel's row, the broadcast value and, with no multiply-add, a product.
    const int free_registers = target.vector_registers - (is_fused(target, arithmetic) ? 1 : 2);
    const int most_rows = std::clamp(free_registers / vectors - 1, 1, max_rows);
    for (int tile_rows = 1; tile_rows <= most_rows; ++tile_rows) {
      if (const TileShape tile{tile_rows, vectors, lanes, arithmetic}; cost(tile) < cost(best)) best = tile;
    }
  }
  return best;
}

RegisterTile::RegisterTile(loop::Builder& code, TileShape shape, const Dim& depth, std::vector<Panel> panels,
                           Lookahead lookahead)
    : code_(code),
      shape_(shape),
      panels_(std::move(panels)),
      lookahead_(std::move(lookahead)),
      sums_(new_sums(code, shape, rows() * vectors())),
      blocks_(code, sums_, depth, shape.longest_sum) {}

void RegisterTile::accumulate(std::span<const loop::Buffer> rows, const Expr& stride, const Expr& first,
                              const Expr& steps) {
  const int unroll =
      std::max(shape_.arithmetic.short_steps, panels_.size() == 1 && loop::simplify(steps % 2).is(0) ? 2 : 1);
  blocks_.add(steps, [&](const Expr& skipped, const Expr& count) {
    std::vector<loop::Buffer> starts;
    for (const loop::Buffer& row : rows) starts.push_back({code_.let("start", row.advanced(skipped * stride).pointer)});
    take_block(starts, stride, first + skipped, count, unroll);
  });
  take_extra_steps(rows, first, steps);
}

void RegisterTile::take_block(std::span<const loop::Buffer> rows, const Expr& stride, const Expr& first,
                              const Expr& steps, int unroll) {
  std::vector<loop::Buffer> panels;
  for (const Panel& panel : panels_) {
    panels.push_back({code_.let("panel", panel.items.advanced(first * shape_.columns()).pointer), panel.items.dtype});
  }
  code_.range("step", 0, steps, unroll, [&](const Expr& step) {
    std::vector<Expr> short_sums(shape_.arithmetic.short_steps > 1 ? sums_.size() : 0);
    for (Expr& short_sum : short_sums) short_sum = code_.local("short_sum", short_constant(0));
    for (int i = 0; i < unroll; ++i) {
      if (lookahead_.start.pointer.defined() && i % 2 == 0) {
        code_.prefetch(lookahead_.start, (first + step + i) * lookahead_.elements_per_step, 2);
      }
      take({rows, loop::simplify((step + i) * stride), panels, step + i}, short_sums.empty() ? sums_ : short_sums);
    }
    for (size_t i = 0; i < short_sums.size(); ++i)
      code_.assign(sums_[i], add_products(short_sums[i], short_constant(1), sums_[i]));
  });
}

Expr RegisterTile::short_constant(int value) const { return loop::constant({DType::I16, 2 * shape_.lanes}, value); }

Expr RegisterTile::load_left(const loop::Buffer& row, const Expr& word) const {
  const Arithmetic& arithmetic = shape_.arithmetic;
  return loop::repack(arithmetic.left, loop::splat(loop::Buffer{row.pointer, arithmetic.word()}[word], shape_.lanes));
}

Expr RegisterTile::load_right(const loop::Buffer& panel, const Expr& row, int vector) const {
  const Arithmetic& arithmetic = shape_.arithmetic;
  const Expr items = panel[loop::ramp(loop::simplify(row * shape_.columns() + vector * shape_.lanes), 1, shape_.lanes)];
  if (arithmetic.packing() == 1) return loop::cast(arithmetic.right, items);
  return loop::cast(arithmetic.right,
                    loop::repack(panel.dtype == arithmetic.word() ? arithmetic.right : DType::I8, items));
}

void RegisterTile::take(const Factors& step, std::span<const Expr> sums) {
  std::vector<Expr> right;
  for (const loop::Buffer& panel : step.panels) {
    for (int v = 0; v < shape_.vectors; ++v) right.push_back(code_.let("right", load_right(panel, step.panel_row, v)));
  }
  const bool widens_at_once = shape_.arithmetic.short_steps > 0 && sums.front().dtype() == DType::I32;
  for (int r = 0; r < rows(); ++r) {
    const Expr left = code_.let("left", load_left(step.rows[r], step.word));
    for (int v = 0; v < std::ssize(right); ++v) {
      const Expr& total = sums[r * vectors() + v];
      code_.assign(total, widens_at_once
                              ? add_products(add_products(left, right[v], short_constant(0)), short_constant(1), total)
                              : add_products(left, right[v], total));
    }
  }
}

void RegisterTile::take_extra_steps(std::span<const loop::Buffer> rows, const Expr& first, const Expr& steps) {
  for (size_t p = 0; p < panels_.size(); ++p) {
    const Panel::Extra& extra = panels_[p].extra;
    if (!extra.starts.pointer.defined()) continue;
    const auto start_of = [&](const Expr& step) {
      const Expr start = extra.starts[loop::simplify(loop::floor_div(step, extra.spacing))];
      return code_.let("extra", loop::cast(DType::I64, start));
    };
    const Expr begin = start_of(first);
    code_.range("extra", begin, start_of(first + steps), 1, [&](const Expr& row) {
      const Factors step{
          rows, code_.let("word", loop::cast(DType::I64, extra.steps[row]) - first), {&extra.rows, 1}, row};
      take(step, std::span(sums_).subspan(p * shape_.vectors));
    });
  }
}

}  // namespace ferrule::cpu
