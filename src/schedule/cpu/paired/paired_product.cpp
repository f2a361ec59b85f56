// A band of rows is copied and checked, and then meets each panel, a block of the depth at a time. A tile in which a
// row fails the check is multiplied in the ordinary way, from the same copy. One or two rows alone, and any that are
// too large to scale, are not copied and meet the original weights.

#include <algorithm>

#include "base/multiples.h"
#include "loop/simplify.h"
#include "schedule/cpu/paired/microkernel.h"
#include "schedule/cpu/paired/rows.h"
#include "schedule/cpu/products/tile_sums.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Buffer;
using loop::Expr;
using loop::simplify;

constexpr int64_t most_band_tiles = 64;
// Fewer would not pay for bringing a block of a panel into the first-level cache.
constexpr int64_t fewest_band_tiles = 16;
// With so many bands each thread takes whole ones, which never leave its cache. Otherwise all share each band.
constexpr int64_t bands_to_share_out = 16;

/// A typical size is only a guess, but the pixels of a batch are a multiple of one image's.
bool are_always_many(const Dim& rows, const TileShape& tile) {
  const int64_t typical = loop::estimate(rows);
  return typical >= bands_to_share_out * fewest_band_tiles * tile.rows && simplify(rows % typical).is(0);
}

class PairedWriter {
 public:
  PairedWriter(KernelWriter& kernel, const PairedPlan& plan, const Product& product, const PairedWeights& weights)
      : kernel_(kernel),
        code_(kernel.code),
        plan_(plan),
        tile_(plan.tile),
        product_(product),
        weights_(weights),
        batch_(product.batch.size(), int64_t{0}),
        all_tiles_(simplify(loop::ceil_div(product.rows, tile_.rows))),
        has_own_bands_(are_always_many(product.rows, tile_)),
        most_tiles_(choose_most_tiles()),
        is_thin_(simplify(product.rows <= max_thin_rows) && may_be_few(product.rows)) {}

  void write() {
    const Dim room = PairedRows::room_for(plan_, loop::min(all_tiles_, most_tiles_));
    const Expr fewest_bands = simplify(loop::ceil_div(all_tiles_, most_tiles_));
    if (!has_own_bands_) {
      const Buffer memory = kernel_.temporary({DType::F32, {room}}).buffer();
      return code_.repeat("band", fewest_bands, [&](const Expr& band) { write_band(band, fewest_bands, memory); });
    }
    // Bands of one size, in a number that threads share evenly.
    const Expr bands =
        code_.let("bands", simplify(loop::min(loop::ceil_div(fewest_bands, bands_to_share_out) * bands_to_share_out,
                                              loop::ceil_div(all_tiles_, fewest_band_tiles / 2))));
    spread(kernel_, {bands}, fewest_band_tiles * plan_.panels() * tile_cycles(), [&](const Index& at) {
      const Buffer memory = kernel_.scratch(DType::F32, room + task_room());
      write_band(at[0], bands, memory, memory.advanced(room));
    });
  }

 private:
  struct Band {
    Expr tiles;
    PairedRows rows;
    Product product;   ///< Of the band's rows alone, from scaled sums.
    Buffer task_room;  ///< If one thread has the band to itself.
  };

  /// One block of one tile of a band.
  struct Place {
    Expr block;
    Expr first_row;
    Expr first_column;
    Expr is_paired;
  };

  int64_t choose_most_tiles() const {
    const int64_t tile_bytes = tile_.rows * plan_.padded_depth() * bytes_of(DType::F32);
    const int64_t fewest = has_own_bands_ ? fewest_band_tiles : most_band_tiles / 2;
    const int64_t most = std::clamp(kernel_.target.l2_bytes / 2 / tile_bytes, fewest, most_band_tiles);
    return all_tiles_->bounds.max <= most_band_tiles ? all_tiles_->bounds.max : most;
  }

  int64_t tile_size() const { return int64_t{tile_.rows} * tile_.columns(); }
  int64_t tile_cycles() const { return (plan_.depth / 2 + product_.store_cycles) * tile_.rows * tile_.vectors; }
  /// A task needs one line while it copies rows, and the totals of its tiles while it multiplies.
  int64_t task_room() const { return std::max(plan_.padded_depth(), most_tiles_ * tile_size()); }
  Buffer room_of_task(const Band& band) {
    return has_own_bands_ ? band.task_room : kernel_.scratch(DType::F32, task_room());
  }

  /// Where part number `part` of `parts` nearly equal ones starts.
  static Expr start_of_part(const Expr& count, const Expr& part, const Expr& parts) {
    return simplify(loop::floor_div(count * part, parts));
  }

  void write_band(const Expr& number, const Expr& bands, const Buffer& memory, const Buffer& task_room = {}) {
    const Expr first_tile = code_.let("first_tile", start_of_part(all_tiles_, number, bands));
    const Expr tiles = code_.let("tiles", start_of_part(all_tiles_, number + 1, bands) - first_tile);
    const Expr first_row = code_.let("first_row", first_tile * tile_.rows);
    Band band{tiles, {code_, plan_, weights_, memory, tiles}, product_, task_room};
    band.product.rows = code_.let("rows", loop::min(product_.rows - first_row, tiles * tile_.rows));
    band.product.tile = tile_;
    band.product.store = [&](const Index&, const Expr& row, const Lanes& columns, const Expr& sum) {
      const Expr unscaled = sum * band.rows.scale(row) * weights_.column_scales[columns.positions()];
      product_.store(batch_, first_row + row, columns, code_.let("sum", unscaled));
    };

    const auto locate = [&](const Expr& number) {
      // Past the edge the last row is copied again.
      const Expr row = code_.let("row", loop::min(first_row + number, loop::max(product_.rows - 1, 0)));
      return product_.locate(batch_, {&row, 1});
    };
    code_.when(!is_thin_, [&] {
      spread(kernel_, {tiles}, tile_.rows * plan_.depth,
             [&](const Index& at) { band.rows.copy_tile(at[0], room_of_task(band), locate); });
      multiply(band);
    });
    code_.range("row", 0, band.product.rows, max_thin_rows, [&](const Expr& row) {
      code_.when(loop::if_then_else(is_thin_, true, band.rows.is_huge(row) || band.rows.is_huge(row + 1)),
                 [&] { multiply_directly(first_row + row); });
    });
  }

  /// Two rows, or the last one.
  void multiply_directly(const Expr& first_row) {
    Product thin = product_;
    thin.rows = loop::min(product_.rows - first_row, max_thin_rows);
    thin.tile = tile_;
    thin.panel = [&](const Index&, const Expr& number) { return weights_.original_panel(code_, number); };
    thin.panels_are_constant = true;
    thin.locate = [&](const Index& batch, std::span<const Expr> rows) {
      const Expr row = first_row + rows[0];
      return product_.locate(batch, {&row, 1});
    };
    thin.store = [&](const Index& batch, const Expr& row, const Lanes& columns, const Expr& sum) {
      product_.store(batch, first_row + row, columns, sum);
    };
    write_row_by_row(kernel_, thin);
  }

  /// Where the panels are too few for many cores, each task takes only some of the tiles.
  void multiply(const Band& band) {
    const int64_t most_slices = has_own_bands_ ? 1 : std::max<int64_t>(tasks_for_many_cores / plan_.panels(), 1);
    const Expr slices =
        code_.let("slices", simplify(loop::clamp(loop::floor_div(band.tiles, fewest_band_tiles), 1, most_slices)));
    spread(kernel_, {Dim(plan_.panels()), slices}, fewest_band_tiles * tile_cycles(), [&](const Index& task) {
      const Expr first = code_.let("first", start_of_part(band.tiles, task[1], slices));
      const Expr count = code_.let("count", start_of_part(band.tiles, task[1] + 1, slices) - first);
      multiply_by_panel(band, task[0], first, count);
    });
  }

  /// The checks and the stores have loops of their own, where their long chains of operations overlap.
  void multiply_by_panel(const Band& band, const Expr& number, const Expr& first_tile, const Expr& tiles) {
    const Buffer room = room_of_task(band);
    const auto totals_of = [&](const Expr& i) {
      return TileSums(code_, band.product, Buffer{code_.let("totals", room.advanced(i * tile_size()).pointer)});
    };
    const Expr first_column = code_.let("first_column", number * tile_.columns());
    const Buffer are_paired = code_.stack_buffer("are_paired", DType::Bool, most_band_tiles);
    code_.repeat("tile", tiles, [&](const Expr& i) {
      const Expr passes = weights_.admits(number, band.rows.risk(first_tile + i));
      code_.store(are_paired, i, tiles >= fewest_paired_tiles && passes);
    });

    const Buffer weights = weights_.panel(code_, number);
    // Each tile prefetches its share of the next block, which follows this one in memory.
    const Expr lookahead_step = code_.let(
        "lookahead_step", loop::min(loop::ceil_div(tile_.columns(), loop::max(tiles, 1)), tile_.columns() / 2));
    code_.repeat("block", plan_.blocks(), [&](const Expr& block) {
      const Buffer part{code_.let("part", weights.advanced(block * (plan_.block_steps * tile_.columns())).pointer)};
      const Expr steps = code_.let("steps", plan_.steps_in(block));
      code_.repeat("tile", tiles, [&](const Expr& i) {
        const Expr tile = code_.let("tile", first_tile + i);
        const Buffer rows = band.rows.start_of(block, tile, int64_t{0});
        const Lookahead lookahead{part.advanced(steps * tile_.columns() + i * plan_.block_steps * lookahead_step),
                                  lookahead_step};
        const Expr is_paired = code_.let("is_paired", are_paired[i]);
        const std::vector<Expr> sums = multiply_block(code_, tile_, is_paired, {rows, part, steps, lookahead});
        end_block(band, {block, tile * tile_.rows, first_column, is_paired}, sums, totals_of(i));
      });
    });
    code_.repeat("tile", tiles,
                 [&](const Expr& i) { totals_of(i).store(batch_, (first_tile + i) * tile_.rows, first_column); });
  }

  /// Adds a block's sums to the tile's totals. After the last block they are corrected.
  void end_block(const Band& band, const Place& at, std::span<const Expr> sums, const TileSums& totals) {
    const auto update = [&](FunctionRef<Expr(int row, int vector, const Expr& sum)> next) {
      for (int i = 0; i < std::ssize(sums); ++i) {
        code_.assign(sums[i], next(i / tile_.vectors, i % tile_.vectors, sums[i]));
      }
    };
    const auto corrected = [&](int row, int vector, const Expr& sum) {
      const Expr columns = loop::ramp(at.first_column + vector * tile_.lanes, 1, tile_.lanes);
      return sum - band.rows.correction(at.first_row + row) - weights_.column_corrections[columns];
    };
    code_.when(at.block > 0, [&] { update([&](int r, int v, const Expr& sum) { return sum + totals.get(r, v); }); });
    code_.when(at.block == plan_.blocks() - 1 && at.is_paired, [&] { update(corrected); });
    totals.set(sums);
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const PairedPlan& plan_;
  const TileShape& tile_;
  const Product& product_;
  const PairedWeights& weights_;
  const Index batch_;
  const Dim all_tiles_;
  const bool has_own_bands_;
  const int64_t most_tiles_;  // In a band.
  const Expr is_thin_;
};

}  // namespace

void write_paired_product(KernelWriter& kernel, const PairedPlan& plan, const Product& product, Value weights,
                          const PanelRoles& roles) {
  PairedWriter(kernel, plan, product, PairedWeights(kernel, plan, ops::constant_behind(weights), roles)).write();
}

}  // namespace ferrule::cpu
