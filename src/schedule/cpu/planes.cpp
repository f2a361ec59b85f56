// Depthwise convolution and pooling with channels first, in vectors along the rows of each plane. A task copies a band
// of its plane into scratch memory, with the padding written out and a strided row dealt into one line for each phase.
// Every tap is then a plain load, at the border too.

#include <algorithm>

#include "base/multiples.h"
#include "loop/simplify.h"
#include "schedule/cpu/epilogue.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/sliding_tile.h"
#include "schedule/cpu/threads.h"
#include "schedule/cpu/window_input.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using ops::WindowAxis;

// About this many results of a tile's rows are one task, whose band then stays in the first-level cache.
constexpr int64_t results_in_band = 1024;
constexpr int64_t max_tiles_in_band = 8;

/// The windows down and across a plane. The axes before it are `outer_rank` in number.
struct Plane {
  WindowAxis down;
  WindowAxis across;
  int64_t outer_rank;

  static std::optional<Plane> of(const Node& node) {
    const Value x = node.inputs[0];
    std::vector<WindowAxis> windows;
    if (const auto* pool = node.op.as<ops::ReduceWindow>()) windows = pool->windows(x.type());
    if (const auto* convolve = node.op.as<ops::ConvolvePlanes>())
      windows = convolve->windows(x.type(), node.inputs[1].type());
    if (windows.empty() || node.output().dtype() != DType::F32) return std::nullopt;
    const int64_t rank = std::min<int64_t>(std::ssize(windows), 2);
    if (!std::ranges::all_of(windows.begin(), windows.end() - rank, &WindowAxis::is_identity)) return std::nullopt;
    const Plane plane{rank == 2 ? windows.end()[-2] : WindowAxis::identity(int64_t{1}), windows.back(),
                      x.rank() - rank};
    return ops::suits_planes(plane.down, plane.across) ? std::optional(plane) : std::nullopt;
  }
};

class PlaneWriter {
 public:
  PlaneWriter(KernelWriter& kernel, const Plane& plane)
      : kernel_(kernel),
        code_(kernel.code),
        inputs_(kernel.operands(*kernel.stage.anchor)),
        down_(plane.down),
        across_(plane.across),
        outer_rank_(plane.outer_rank),
        epilogue_(kernel),
        lanes_(lanes_along(across_.output(), kernel.lanes())),
        tile_(down_, std::clamp<int64_t>(loop::estimate(down_.output()), 1, SlidingTile::max_windows)),
        vectors_(std::min(SlidingTile::max_windows / tile_.windows(),
                          ceil_div(loop::estimate(across_.output()), int64_t{lanes_}))),
        band_columns_(choose_columns()),
        band_rows_(choose_rows()),
        line_(round_up(band_columns_ + overhang(), int64_t{lanes_}) + lanes_) {}

  void write() {
    Shape tasks(kernel_.result.shape.begin(), kernel_.result.shape.begin() + outer_rank_);
    tasks.push_back(loop::simplify(loop::ceil_div(down_.output(), band_rows_)));
    tasks.push_back(loop::simplify(loop::ceil_div(across_.output(), band_columns_)));
    const int64_t vectors = band_rows_ * std::min(band_columns_, loop::estimate(across_.output())) / lanes_;
    const int64_t cycles = tile_.taps() * *across_.taps.integer() / 2 + epilogue_.cycles() + 2;
    spread(kernel_, tasks, vectors * cycles, [&](const Index& task) {
      Band band{.plane = {task.begin(), task.end() - 2},
                .top = code_.let("top", task.end()[-2] * band_rows_),
                .left = code_.let("left", task.back() * band_columns_)};
      band.rows = code_.let("rows", loop::simplify(loop::min(down_.output() - band.top, band_rows_)));
      band.columns = code_.let("columns", loop::simplify(loop::min(across_.output() - band.left, band_columns_)));
      const int64_t totals_size = band_rows_ * band_columns_;
      band.totals = kernel_.scratch(DType::F32, totals_size + *rows_under(band_rows_).integer() * row_size());
      band.input = {code_.let("input", band.totals.advanced(totals_size).pointer)};

      copy_input(band);
      code_.range("tile_top", 0, band.rows, tile_.windows(), [&](const Expr& top) {
        code_.range("tile_left", 0, band.columns, tile_columns(),
                    [&](const Expr& left) { write_tile(band, top, left); });
      });
      store_results(band);
    });
  }

 private:
  /// A rectangle of the result, and its scratch memory.
  struct Band {
    Index plane;
    Expr top, left;
    Expr rows, columns;
    loop::Buffer input;   ///< [row][phase][line]
    loop::Buffer totals;  ///< [row][column]
  };

  int64_t tile_columns() const { return vectors_ * lanes_; }
  int64_t row_size() const { return across_.stride * line_; }
  /// How much longer a line of the input is than its results.
  int64_t overhang() const { return (*loop::simplify(across_.span()).integer() - 1) / across_.stride; }
  Expr rows_under(const Expr& results) const { return loop::simplify((results - 1) * down_.stride + down_.span()); }

  int64_t choose_columns() const {
    const int64_t most = results_in_band / tile_.windows();
    const int64_t width = across_.output().integer().value_or(most);
    return round_up(ceil_div(width, ceil_div(width, most)), tile_columns());
  }

  /// The rows that two bands share are copied twice, so a tall window gets a tall band.
  int64_t choose_rows() const {
    const int64_t shared = *rows_under(int64_t{1}).integer() / down_.stride - 1;
    return std::clamp<int64_t>(ceil_div(3 * shared, tile_.windows()), 1, max_tiles_in_band) * tile_.windows();
  }

  /// The leading part of a position in the input or the result. A plane that is a single row has no axis for that.
  Index row_of(const Band& band, const Expr& row) const {
    Index at = band.plane;
    if (outer_rank_ + 1 < kernel_.result.rank()) at.push_back(row);
    return at;
  }

  void copy_input(const Band& band) {
    const Expr length =
        code_.let("length", loop::simplify(loop::ceil_div(band.columns, tile_columns()) * tile_columns() + overhang()));
    const Expr rows = rows_under(loop::ceil_div(band.rows, tile_.windows()) * tile_.windows());
    const Expr y = loop::index_variable("y", down_.input);
    const Expr place = loop::variable("place", DType::I64, {0, line_});
    code_.repeat("row", rows, [&](const Expr& row) {
      const Expr source_row = code_.let("source_row", down_.source(band.top, 0) + row);
      for (int64_t phase = 0; phase < across_.stride; ++phase) {
        const Expr start = across_.source(band.left, 0) + phase;
        const auto places_before = [&](const Expr& column) {
          return loop::simplify(loop::clamp(loop::ceil_div(column - start, across_.stride), 0, length));
        };
        const Expr begin = code_.let("begin", places_before(int64_t{0}));
        const Expr end =
            code_.let("end", loop::select(is_within(source_row, down_.input), places_before(across_.input), begin));
        Index at = row_of(band, y);
        at.push_back(start + place * across_.stride);
        const Expr element = inputs_[0](at);
        copy_line({code_.let("line", band.input.advanced(row * row_size() + phase * line_).pointer)}, begin, end,
                  length, [&](const Lanes& lanes) { return vectorise(element, {{{y, source_row}}, place, lanes}); });
      }
    });
  }

  /// Outside [begin, end) the line is padding. No store is masked, since that is slow on some processors with AVX2.
  void copy_line(const loop::Buffer& line, const Expr& begin, const Expr& end, const Expr& length,
                 FunctionRef<Expr(const Lanes&)> load) {
    const auto pad = [&](const Expr& from, const Expr& to) {
      const Expr neutral = loop::splat(identity_element(epilogue_.formula().combine, DType::F32), lanes_);
      code_.range("place", from, to, lanes_,
                  [&](const Expr& first) { code_.store(line, loop::ramp(first, 1, lanes_), neutral); });
    };
    const auto copy = [&](int lanes) {
      const auto copy_vector = [&](const Expr& first) {
        code_.store(line, loop::ramp(first, 1, lanes), load({first, lanes}));
      };
      code_.range("place", begin, end - (lanes > 1 ? lanes : 0), lanes, copy_vector);
      if (lanes > 1) copy_vector(end - lanes);
    };
    pad(int64_t{0}, begin);
    pad(end, length);
    code_.when(end - begin >= lanes_, [&] { copy(lanes_); }, [&] { copy(1); });
  }

  void write_tile(const Band& band, const Expr& top, const Expr& left) {
    std::vector<Accumulators> totals;
    for (int64_t v = 0; v < vectors_; ++v) {
      totals.emplace_back(code_, epilogue_.formula().combine, loop::Type(DType::F32, lanes_), tile_.windows(),
                          down_.taps * across_.taps);
    }
    code_.repeat("tap", across_.taps, [&](const Expr& tap_across) {
      const Expr reach = tap_across * across_.dilation;
      const Expr offset = top * down_.stride * row_size() + left + reach % across_.stride * line_ +
                          loop::floor_div(reach, across_.stride);
      const loop::Buffer corner{code_.let("corner", band.input.advanced(loop::simplify(offset)).pointer)};
      const auto weight = [&](int64_t tap_down) {
        if (inputs_.size() == 1) return Expr();
        Index channel(outer_rank_, int64_t{0});
        channel[0] = band.plane[1];
        Index at = row_of({.plane = channel}, tap_down);
        at.push_back(tap_across);
        return loop::splat(inputs_[1](at), lanes_);
      };
      for (int64_t v = 0; v < vectors_; ++v) {
        const auto input = [&](int64_t row) {
          return corner[loop::ramp(tile_.positions()[row] * row_size() + v * lanes_, 1, lanes_)];
        };
        tile_.add_taps(code_, totals[v], input, weight);
      }
    });
    for (int64_t row = 0; row < tile_.windows(); ++row) {
      for (int64_t v = 0; v < vectors_; ++v) {
        const Expr first = loop::simplify((top + row) * band_columns_ + left + v * lanes_);
        code_.store(band.totals, loop::ramp(first, 1, lanes_), totals[v].total(row));
      }
    }
  }

  void store_results(const Band& band) {
    code_.repeat("row", band.rows, [&](const Expr& row) {
      for_each_vector(code_, 0, band.columns, lanes_, [&](const Lanes& lanes) {
        epilogue_.store_at(row_of(band, band.top + row), {band.left + lanes.first, lanes.count, lanes.mask},
                           band.totals[lanes.positions(row * band_columns_)]);
      });
    });
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const std::vector<Operand> inputs_;
  const WindowAxis down_;
  const WindowAxis across_;
  const int64_t outer_rank_;
  const Epilogue epilogue_;
  const int lanes_;
  const SlidingTile tile_;  // Down the rows.
  const int64_t vectors_;   // Across a tile, which has several only where the rows are too few to hide latency.
  const int64_t band_columns_;
  const int64_t band_rows_;
  const int64_t line_;
};

Generator::Write plan_planes(const KernelWriter& kernel) {
  const std::optional<Plane> plane = kernel.stage.anchor != nullptr ? Plane::of(*kernel.stage.anchor) : std::nullopt;
  if (!plane) return nullptr;
  return [plane](KernelWriter& writer) { PlaneWriter(writer, *plane).write(); };
}

}  // namespace

const Generator planes_generator{"planes", plan_planes};

}  // namespace ferrule::cpu
