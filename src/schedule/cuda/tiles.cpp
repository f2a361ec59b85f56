// A block copies a slab of each factor into shared memory, and then each thread multiplies its own rows and columns of
// them in registers, while the next slab is on its way. The sums leave through shared memory too, which adds up the
// slices and lets each warp store whole rows.

#include "schedule/cuda/tiling.h"

#include <cmath>

#include "schedule/cuda/slab.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;

class TileWriter {
 public:
  /// `tile` has the part, the place in the batch, and the numbers of the tile's rows and columns.
  TileWriter(KernelWriter& kernel, const ProductForm& form, const Tiling& tiling, const Index& tile, const Expr& thread)
      : kernel_(kernel),
        code_(kernel.code),
        form_(form),
        tiling_(tiling),
        thread_(thread),
        part_(tile[0]),
        in_batch_(tile[1]),
        rows_{form.rows, value_at(form.left, form.batch.at(in_batch_)), tile[2] * tiling.rows, tiling.rows,
              tiling.thread_rows},
        columns_{form.columns, value_at(form.right, form.batch.at(in_batch_)), tile[3] * tiling.columns, tiling.columns,
                 tiling.read_columns()},
        shared_(code_.shared_buffer("tile", form.left.dtype(), tiling.shared_elements())),
        left_(code_, rows_, form.depth, tiling, thread),
        right_(code_, columns_, form.depth, tiling, thread),
        slice_(code_.let("slice", loop::simplify(loop::floor_div(thread, tiling.slice_threads())))),
        sums_(new_sums(code_, form.left.dtype(), tiling.sums_per_thread())),
        place_(tiling.uses_tensor_cores() ? place_in_warp() : place_alone()) {}

  void sum_over_part(const Dim& parts) {
    const Dim slabs = tiling_.slabs(form_);
    const Expr share = code_.let("share", loop::simplify(loop::ceil_div(slabs, parts)));
    const Expr first = code_.let("first", loop::simplify(part_ * share));
    const Expr turns =
        code_.let("turns", loop::simplify(slabs % parts).is(0) ? share : loop::min(share, slabs - first));
    const auto fetch_if_any = [&](const Expr& turn) {
      code_.when(loop::simplify(turn < turns), [&] {
        const Expr slab = as_position(code_, "slab", first + turn, slabs);
        left_.fetch(slab);
        right_.fetch(slab);
      });
    };
    const std::vector<Expr> carried = new_sums(code_, form_.left.dtype(), tiling_.carries_sums ? std::ssize(sums_) : 0);
    fetch_if_any(int64_t{0});
    code_.repeat("turn", turns, [&](const Expr& turn) {
      const Expr left_start = loop::simplify(turn % tiling_.stages * tiling_.stage_elements());
      const Expr right_start = left_start + tiling_.slab_elements(tiling_.rows);
      left_.publish(first + turn, shared_, left_start);
      right_.publish(first + turn, shared_, right_start);
      // Ahead of the barrier, since the assembler would otherwise put the loads after the arithmetic that is to hide
      // them.
      fetch_if_any(turn + 1);
      code_.barrier();
      multiply_slabs(left_start, right_start);
      if (tiling_.stages == 1) code_.barrier();
      if (carried.empty()) return;
      code_.when((turn + 1) % (tiling_.longest_run(form_) / tiling_.slice_depth) == 0, [&] { carry(carried); });
    });
    if (tiling_.stages > 1) code_.barrier();
    for (size_t i = 0; i < carried.size(); ++i) code_.assign(sums_[i], sums_[i] + carried[i]);
  }

  void store(const Expr& is_in_parts, const Stored& partial) const {
    for (int64_t round = 0; round < tiling_.rounds(); ++round) {
      if (round > 0) code_.barrier();
      publish_sums(round);
      code_.barrier();
      code_.when(is_in_parts, [&] { finish(round, &partial); }, [&] { finish(round, nullptr); });
    }
  }

 private:
  /// Where a thread is among those of its slice.
  struct Place {
    Expr row;
    Expr column;
    Expr step;                         ///< The first that it reads.
    std::vector<Expr> summed_columns;  ///< The places whose columns it has the sums of.
  };

  Place place_alone() const {
    // Shared memory serves a wide load in half the time if threads ask for the same address in pairs. So of each four
    // threads, two share a row and two a column.
    const Expr pair = loop::floor_div(thread_ % tiling_.slice_threads(), 2);
    const int64_t across = tiling_.columns / tiling_.thread_columns;
    const Expr row = code_.let("row", loop::simplify(loop::floor_div(pair, across) * 2 + thread_ % 2));
    const Expr column = code_.let("column", loop::simplify(pair % across));
    return {row, column, int64_t{0}, {column}};
  }

  Place place_in_warp() const {
    const WarpPlace own(code_, thread_);
    const Expr warp = loop::floor_div(thread_ % tiling_.slice_threads(), loop::warp_size);
    const int64_t across = tiling_.columns / tiling_.read_columns() / loop::warp_groups;
    const auto column_of = [&](const Expr& group) {
      return code_.let("column", right_.place_of(warp % across, group));
    };
    return {code_.let("row", left_.place_of(loop::floor_div(warp, across), own.group)),
            column_of(own.group),
            own.member * Lanes::most,
            {column_of(own.summed_group(0)), column_of(own.summed_group(1))}};
  }

  void multiply_slabs(const Expr& left_start, const Expr& right_start) const {
    code_.repeat("read", tiling_.slice_depth / tiling_.steps_per_read(), [&](const Expr& read) {
      const Expr first_step = slice_ * tiling_.slice_depth + read * tiling_.steps_per_read() + place_.step;
      const Factors left = left_.read(shared_, left_start, place_.row, first_step);
      const Factors right = right_.read(shared_, right_start, place_.column, first_step);
      if (tiling_.uses_tensor_cores()) return multiply_in_warp(code_, tiling_.arithmetic, left, right, sums_);
      for (size_t step = 0; step < left.size(); ++step) {
        for (int64_t i = 0; i < std::ssize(sums_); ++i) {
          const auto [row, column] = std::div(i, tiling_.thread_columns);
          code_.assign(sums_[i], loop::multiply_add(left[step][row], right[step][column], sums_[i]));
        }
      }
    });
  }

  /// Moves the sums into `carried`, as in Kahan's summation: what the addition rounds away stays behind.
  void carry(const std::vector<Expr>& carried) const {
    for (size_t i = 0; i < sums_.size(); ++i) {
      const Expr total = code_.let("total", carried[i] + sums_[i]);
      code_.assign(sums_[i], loop::select(loop::abs(total) < INFINITY, sums_[i] - (total - carried[i]), 0.0));
      code_.assign(carried[i], total);
    }
  }

  int64_t rows_in_round() const { return tiling_.rows / tiling_.rounds(); }

  Expr sum_offset(const Expr& slice, const Expr& row, const Expr& column) const {
    return (slice * rows_in_round() + row) * tiling_.sums_pitch() + column;
  }

  void publish_sums(int64_t round) const {
    const Lanes lanes(right_.run());
    const int64_t own_rows = tiling_.thread_rows / tiling_.rounds();
    for (int64_t i = 0; i < own_rows; ++i) {
      for (int64_t j = 0; j < tiling_.thread_columns; j += lanes.count()) {
        const auto [which, line] = std::div(j, tiling_.read_columns());
        const Expr column = right_.line_of(place_.summed_columns[which], line) + lanes.position(int64_t{0});
        lanes.store(code_, shared_, sum_offset(slice_, left_.line_of(place_.row, i), column),
                    std::span(sums_).subspan((round * own_rows + i) * tiling_.thread_columns + j, lanes.count()));
      }
    }
  }

  /// Adds up the slices of one round's rows, and stores them to `partial` or else goes on to the result.
  void finish(int64_t round, const Stored* partial) const {
    const Lanes lanes = Lanes::dividing(form_.columns.size());
    const int64_t count = rows_in_round() * tiling_.columns / lanes.count();
    const int64_t at_once = std::clamp<int64_t>(count / tiling_.threads(), 1, PendingStore::most);
    code_.range("first", 0, count, at_once * tiling_.threads(), [&](const Expr& first) {
      code_.when(loop::simplify(first + thread_ < count), [&] {
        std::vector<PendingStore> stores;
        for (int64_t i = 0; i < at_once; ++i) {
          stores.push_back(finish_vector(round, first + i * tiling_.threads() + thread_, lanes, partial));
        }
        for (const PendingStore& store : stores) store.write(code_, lanes);
      });
    });
  }

  PendingStore finish_vector(int64_t round, const Expr& number, const Lanes& lanes, const Stored* partial) const {
    const int64_t across = tiling_.columns / lanes.count();
    const Expr row = loop::floor_div(number, across);
    const Expr vector = number % across;
    const auto of_slice = [&](const Expr& slice) { return shared_[sum_offset(slice, row, lanes.position(vector))]; };
    std::vector<Expr> values = lanes.values(code_, of_slice(int64_t{0}));
    for (int64_t slice = 1; slice < tiling_.slices; ++slice) {
      const std::vector<Expr> more = lanes.values(code_, of_slice(slice));
      for (size_t i = 0; i < values.size(); ++i) values[i] = values[i] + more[i];
    }

    // Results past the edge are worked out as the last ones are, which takes no branch.
    Expr is_inside = true;
    const auto clamped = [&](const Expr& position, const Dim& extent) {
      is_inside = loop::simplify(is_inside && position < extent);
      return clamped_position(code_, "at", position, extent);
    };
    const Expr at_row = clamped(rows_.first + round * rows_in_round() + row, form_.rows.size());
    const Expr at_column = lanes.position(
        clamped(loop::floor_div(columns_.first, lanes.count()) + vector, lanes.vectors_in(form_.columns.size())));
    const Index at =
        partial != nullptr ? Index{part_, in_batch_, at_row, at_column} : form_.position(in_batch_, at_row, at_column);
    if (partial == nullptr) values = epilogue(kernel_, lanes, at, values);
    return {partial != nullptr ? *partial : kernel_.result, at, values, is_inside};
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const ProductForm& form_;
  const Tiling& tiling_;
  const Expr thread_;
  const Expr part_;
  const Expr in_batch_;
  const Lines rows_;
  const Lines columns_;
  const loop::Buffer shared_;
  const Slab left_;
  const Slab right_;
  const Expr slice_;
  const std::vector<Expr> sums_;
  const Place place_;
};

}  // namespace

void write_tiles(KernelWriter& kernel, const ProductForm& form, const Tiling& tiling, const Stored& partial) {
  const Dim parts = kernel.code.let("parts", tiling.parts);
  Shape grid = tiling.grid(form);
  grid.insert(grid.begin(), parts);
  launch_grid(kernel.code, grid, tiling.threads(), [&](const Index& tile, const Expr& thread) {
    TileWriter writer(kernel, form, tiling, tile, thread);
    writer.sum_over_part(parts);
    writer.store(loop::simplify(parts > 1), partial);
  });
}

}  // namespace ferrule::cuda
