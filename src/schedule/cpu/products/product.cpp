#include "schedule/cpu/products/product.h"

#include <algorithm>
#include <bit>

#include "loop/simplify.h"
#include "schedule/cpu/products/tile_sums.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using loop::simplify;

// Reading from more places at once gains nothing, and the sums must fit in sixteen registers.
constexpr int64_t max_thin_panels = 4;
constexpr int64_t max_thin_sums = 12;
// Two multiply-adds start each cycle and take four, so a tile with fewer sums is no faster.
constexpr int sums_to_hide_latency = 8;
// Fewer tiles would not pay for a panel, even where more no longer fit in the cache.
constexpr int64_t tiles_to_pay_for_fetching = 12;
constexpr int64_t tiles_to_pay_for_packing = 48;
constexpr int64_t tiles_to_pay_for_widening = 8;
constexpr int64_t long_sequence = 1 << 16;

class ProductWriter {
 public:
  ProductWriter(KernelWriter& kernel, const Product& product)
      : kernel_(kernel),
        code_(kernel.code),
        target_(kernel.target),
        product_(product),
        tile_(product.tile),
        row_tiles_(simplify(loop::ceil_div(product.rows, tile_.rows))),
        panels_(simplify(loop::ceil_div(product.columns, tile_.columns()))),
        may_have_few_rows_(product.panels_are_constant && !product.finish_rows && may_be_few(product.rows)),
        depth_(std::max<int64_t>(loop::estimate(product.depth), 1)),
        tile_cycles_((depth_ / 2 + product.store_cycles) * tile_.rows * tile_.vectors) {}

  void write() {
    const Expr is_thin =
        simplify(product_.rows <= max_thin_rows) && (may_have_few_rows_ && loop::estimate(panels_) > 1);
    code_.when(is_thin, [&] { write_row_by_row(); }, [&] { write_tiled(); });
  }

  /// With so little arithmetic for each weight, only the speed of memory counts. One core reads half as fast again from
  /// several places at once as from one, so a row meets several panels together.
  void write_row_by_row() {
    const int64_t count = loop::estimate(panels_);
    int together = static_cast<int>(std::min<int64_t>({max_thin_panels, max_thin_sums / tile_.vectors, count}));
    // The last task makes up its number by repeating a panel, which counts where there are few.
    if (count < 16 && count % together != 0 && together > 2 && count % (together - 1) == 0) --together;
    Shape tasks = product_.batch;
    tasks.push_back(simplify(loop::ceil_div(panels_, together)));
    spread(kernel_, tasks, depth_ * together * tile_.vectors, [&](const Index& task) {
      const Index batch(task.begin(), task.end() - 1);
      const Expr first = task.back() * together;
      std::vector<Panel> panels(together);
      for (int i = 0; i < together; ++i) panels[i] = product_.panel(batch, loop::min(first + i, panels_ - 1));
      code_.repeat("row", product_.rows, [&](const Expr& row) {
        const TileSums sums(code_, product_, 1, together);
        sums.set(multiply({batch, {row}, product_.locate(batch, {&row, 1})}, panels, {}).sums());
        sums.store(batch, row, code_.let("first_column", first * tile_.columns()));
      });
    });
  }

 private:
  struct RowTile {
    Index batch;
    std::vector<Expr> rows;
    Product::Walk walk;
  };

  int64_t bytes_in_depth() const { return depth_ * bytes_of(tile_.microkernel->word()); }

  void write_tiled() {
    if (product_.stays_in_cache) return write_by_rows();
    const int64_t columns = loop::estimate(product(product_.batch) * panels_) * tile_.columns();
    const bool weights_stay_cached = columns * bytes_in_depth() <= target_.l2_bytes / 4;
    // The typical length of a sequence is a guess. With such small weights, only a long one takes any time.
    const bool may_be_long = product_.rows->bounds.max >= long_sequence && may_be_few(product_.rows);
    const bool has_many_rows = may_be_long || loop::estimate(row_tiles_) >= loop::estimate(panels_);
    if (product_.panels_are_constant && weights_stay_cached && has_many_rows) return write_by_rows();
    write_by_panels();
  }

  /// Each tile of rows meets all the panels in turn, so both the input and the result are walked once, in order.
  void write_by_rows() {
    Shape tasks = product_.batch;
    const bool rows_lead = product_.batch_is_within_rows;
    tasks.insert(rows_lead ? tasks.begin() : tasks.end(), row_tiles_);
    spread(kernel_, tasks, tile_cycles_ * loop::estimate(panels_), [&](const Index& task) {
      const Index batch(task.begin() + (rows_lead ? 1 : 0), task.end() - (rows_lead ? 0 : 1));
      const RowTile rows = locate(batch, rows_lead ? task.front() : task.back(), tile_.rows);
      code_.repeat("panel_number", panels_,
                   [&](const Expr& number) { write_tile(rows, number, product_.panel(batch, number), {}); });
      if (product_.finish_rows) product_.finish_rows(rows.rows[0], loop::min(product_.rows - rows.rows[0], tile_.rows));
    });
  }

  /// Each panel meets a block of rows that stays in the second-level cache, while the next panel is fetched.
  void write_by_panels() {
    const int64_t fewest_tiles = product_.panels_are_constant ? tiles_to_pay_for_fetching : tiles_to_pay_for_packing;
    const int64_t row_bytes = product_.bytes_per_row > 0 ? product_.bytes_per_row : bytes_in_depth();
    const int64_t most_tiles = std::max(target_.l2_bytes / 2 / (row_bytes * tile_.rows), fewest_tiles);
    const bool is_one_block = product_.rows->bounds.max <= most_tiles * tile_.rows;
    const Expr blocks =
        is_one_block ? simplify(1) : code_.let("blocks", simplify(loop::ceil_div(row_tiles_, most_tiles)));
    const Expr block_tiles = code_.let("block_tiles", loop::ceil_div(row_tiles_, loop::max(blocks, 1)));
    const Expr lookahead_step = code_.let(
        "lookahead_step", loop::min(loop::ceil_div(tile_.columns(), loop::max(block_tiles, 1)), cache_line_words));

    Shape tasks = product_.batch;
    tasks.insert(tasks.end(), {blocks, panels_});
    const int64_t typical_tiles = std::clamp<int64_t>(loop::estimate(row_tiles_), 1, most_tiles);
    const int64_t slices = slices_of_block(typical_tiles);
    tasks.emplace_back(slices);
    spread(kernel_, tasks, tile_cycles_ * typical_tiles / slices, [&](const Index& task) {
      const Index batch(task.begin(), task.end() - 3);
      const Expr& number = task.end()[-2];
      const Panel stored = product_.panel(batch, number);
      const Expr first_tile = code_.let("first_tile", task.end()[-3] * block_tiles);
      const Expr tiles = loop::min(block_tiles, row_tiles_ - first_tile);
      const auto start_of = [&](const Expr& slice) { return simplify(loop::floor_div(tiles * slice, slices)); };
      const auto write_tiles = [&](const Panel& panel) {
        code_.range("tile", start_of(task.back()), start_of(task.back() + 1), 1, [&](const Expr& i) {
          Lookahead lookahead;
          if (product_.panels_are_constant) {
            const Expr ahead = product_.depth * (tile_.columns() + i * lookahead_step);
            lookahead = {{code_.let("lookahead", stored.items.advanced(ahead).pointer), stored.items.dtype},
                         lookahead_step};
          }
          if (may_have_few_rows_) return write_tile_or_shorter(batch, first_tile + i, number, panel, lookahead);
          write_tile(locate(batch, first_tile + i, tile_.rows), number, panel, lookahead);
        });
      };
      code_.when(
          product_.panels_are_narrow && block_tiles >= tiles_to_pay_for_widening,
          [&] { write_tiles(widened(stored.items)); }, [&] { write_tiles(stored); });
    });
  }

  /// Where the panels are too few for many cores, each task takes only some of a block's tiles. Those of one panel
  /// follow each other, so that a few cores still work as if the block were whole.
  int64_t slices_of_block(int64_t tiles) const {
    // Each slice would pack or widen the panel again.
    if (!product_.panels_are_constant || product_.panels_are_narrow) return 1;
    const int64_t whole_tasks = loop::estimate(product(product_.batch) * panels_) * loop::estimate(row_tiles_) / tiles;
    const int64_t worthwhile = std::min(tiles / 2, tiles * tile_cycles_ / (8 * task_cycles));
    const int64_t slices = std::min(tasks_for_many_cores / std::max<int64_t>(whole_tasks, 1), worthwhile);
    return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(slices, 1)));
  }

  /// Conversions may take the place of multiply-adds in every tile, so a block of many tiles shares them.
  loop::Buffer widened(const loop::Buffer& panel) {
    const loop::Buffer room = kernel_.scratch(DType::F32, product_.depth * tile_.columns());
    code_.range("row", 0, product_.depth * tile_.columns(), tile_.columns(), [&](const Expr& row) {
      for (int v = 0; v < tile_.vectors; ++v) {
        const Expr items = loop::ramp(row + v * tile_.lanes, 1, tile_.lanes);
        code_.store(room, items, loop::cast(DType::F32, panel[items]));
      }
    });
    return room;
  }

  RowTile locate(const Index& batch, const Expr& row_tile, int height) {
    const Expr first = code_.let("first_row", row_tile * tile_.rows);
    // Past the edge the last row is computed again, which costs less than code for each shorter tile.
    const bool rows_divide = simplify(product_.rows % tile_.rows).is(0);
    const Expr last = loop::max(product_.rows - 1, 0);
    std::vector<Expr> rows(height, first);
    for (int r = 1; r < height; ++r) rows[r] = rows_divide ? first + r : code_.let("row", loop::min(first + r, last));
    return {batch, rows, product_.locate(batch, rows)};
  }

  RegisterTile multiply(const RowTile& rows, const std::vector<Panel>& panels, const Lookahead& lookahead) {
    TileShape shape = tile_;
    shape.rows = static_cast<int>(rows.rows.size());
    RegisterTile tile(code_, shape, product_.depth, panels, lookahead);
    rows.walk(tile);
    tile.finish();
    return tile;
  }

  /// The last rows get a lower tile if they fit in one.
  void write_tile_or_shorter(const Index& batch, const Expr& row_tile, const Expr& number, const Panel& panel,
                             const Lookahead& lookahead) {
    const int lower = std::max(sums_to_hide_latency / tile_.vectors, tile_.rows / 2);
    const TileSums sums(code_, product_, tile_.rows);
    const auto compute = [&](int height) {
      sums.set(multiply(locate(batch, row_tile, height), {panel}, lookahead).sums());
    };
    const Expr first_row = row_tile * tile_.rows;
    code_.when(
        product_.rows - first_row <= lower && lower < tile_.rows, [&] { compute(lower); },
        [&] { compute(tile_.rows); });
    sums.store(batch, first_row, code_.let("first_column", number * tile_.columns()));
  }

  void write_tile(const RowTile& row_tile, const Expr& number, const Panel& panel, const Lookahead& lookahead) {
    const Index& batch = row_tile.batch;
    const std::vector<Expr>& rows = row_tile.rows;
    const Expr first_column = code_.let("first_column", number * tile_.columns());
    const RegisterTile tile = multiply(row_tile, {panel}, lookahead);

    // Storing from registers copies the epilogue for every sum. That pays only where the tile itself is short work.
    constexpr int64_t short_depth = 96;
    const bool stores_directly = product_.store_cycles <= 4 && depth_ <= short_depth;
    const auto store_directly = [&] {
      for (int r = 0; r < tile_.rows; ++r) {
        for (int v = 0; v < tile_.vectors; ++v) {
          product_.store(batch, rows[r], {first_column + v * tile_.lanes, tile_.lanes}, tile.sum(r, v));
        }
      }
    };
    code_.when(product_.has_columns(first_column, tile_.columns()) && stores_directly, store_directly, [&] {
      const TileSums sums(code_, product_, tile_.rows);
      sums.set(tile.sums());
      sums.store(batch, rows[0], first_column);
    });
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const Target& target_;
  const Product& product_;
  const TileShape tile_;
  const Dim row_tiles_;
  const Dim panels_;
  // Estimates.
  const bool may_have_few_rows_;
  const int64_t depth_;
  const int64_t tile_cycles_;
};

}  // namespace

Expr Product::has_columns(const Expr& first, int width) const {
  return simplify(columns % width == 0) || first + width <= columns;
}

bool may_be_few(const Dim& rows) {
  const int64_t typical = loop::estimate(rows);
  return typical <= max_thin_rows || (typical <= 64 && !simplify(rows % typical).is(0));
}

void defer_activation(KernelWriter& kernel, Product& product, Epilogue& epilogue) {
  const int64_t weight_bytes = loop::estimate(product.depth * product.columns) * bytes_of(DType::F32);
  const bool has_many_rows = !may_be_few(product.rows) && loop::estimate(product.rows) >= tasks_for_many_cores;
  if (!ferrule::product(product.batch).is(1) || !has_many_rows || weight_bytes > kernel.target.l2_bytes / 2) return;
  const std::optional<Activation> activation = epilogue.take_activation();
  if (!activation) return;
  product.stays_in_cache = true;
  product.store_cycles = epilogue.cycles();
  product.stores_to_interleave = 1;
  product.finish_rows = [&kernel, activation, columns = product.columns](const Expr& first, const Expr& count) {
    activation->apply(kernel.code, kernel.result.buffer().advanced(first * columns), count * columns);
  };
}

void write_product(KernelWriter& kernel, const Product& product) { ProductWriter(kernel, product).write(); }

void write_row_by_row(KernelWriter& kernel, const Product& product) {
  ProductWriter(kernel, product).write_row_by_row();
}

}  // namespace ferrule::cpu
