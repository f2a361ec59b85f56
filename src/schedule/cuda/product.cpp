// Matrix products and convolutions. The threads of a block copy a slab of each factor into shared memory, and then each
// multiplies its own rows and columns of them in registers, while the next slab is on its way.

#include "loop/simplify.h"
#include "schedule/cuda/generators.h"
#include "schedule/cuda/threads.h"
#include "schedule/cuda/tiling.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;

constexpr int64_t per_thread = Tiling::per_thread;
constexpr int64_t slab_depth = Tiling::slab_depth;

/// A block's lines of one factor: rows of the left, or columns of the right.
struct Lines {
  const JointAxis& axis;
  Expr factor;  ///< In terms of `axis` and the depth.
  Expr first;
  int64_t count;

  /// A thread's own lines are this far apart, so that neighbouring threads store neighbouring results.
  int64_t spacing() const { return count / per_thread; }
};

/// Takes slabs of some lines from global to shared memory, by way of registers.
class Slab {
 public:
  Slab(loop::Builder& code, const Lines& lines, const JointAxis& depth, const Expr& thread, int64_t threads)
      : code_(code),
        depth_(depth),
        // The padding spreads a line over the banks, and keeps each step aligned for 128-bit loads.
        pitch_(lines.count + per_thread),
        shared_(code.shared_buffer("slab", lines.factor.dtype(), slab_depth * pitch_)) {
    const bool goes_across = lines.axis.is_read_along(lines.factor) && !depth.is_read_along(lines.factor);
    const Shape order = to_shape(std::array{slab_depth, lines.count});
    for (int64_t first = 0; first < slab_depth * lines.count; first += threads) {
      const Index at = goes_across ? unflatten(thread + first, order) : unflatten(thread + first, reversed(order));
      const auto [step, line] = goes_across ? std::pair(at[0], at[1]) : std::pair(at[1], at[0]);
      // Lines past the end repeat the last, and their results are dropped.
      const Dim length = lines.axis.size();
      const Expr source = as_position(code, "line", loop::min(lines.first + line, length - 1), length);
      const Expr place = step * pitch_ + line % lines.spacing() * per_thread + loop::floor_div(line, lines.spacing());
      elements_.push_back({value_at(lines.factor, lines.axis.at(source)), step, loop::simplify(place),
                           code.local("fetched", loop::constant(shared_.dtype, 0))});
    }
  }

  void fetch(const Expr& slab) const {
    for (const Element& element : elements_) {
      const Expr k = slab * slab_depth + element.step;
      const Expr value = value_at(element.value, depth_.at(k));
      const Expr is_inside = loop::simplify(depth_.size() % slab_depth == 0 || k < depth_.size());
      code_.assign(element.held, loop::if_then_else(is_inside, value, loop::constant(shared_.dtype, 0)));
    }
  }

  void publish() const {
    for (const Element& element : elements_) code_.store(shared_, element.place, element.held);
  }

  /// The factors at one step of the slab, for the thread whose first line is `line`.
  std::vector<Expr> read(const Expr& step, const Expr& line) const {
    std::vector<Expr> factors;
    for (int64_t i = 0; i < per_thread; ++i) {
      factors.push_back(code_.let("factor", shared_[step * pitch_ + line * per_thread + i]));
    }
    return factors;
  }

 private:
  /// One of those that this thread moves.
  struct Element {
    Expr value;  ///< In terms of the depth.
    Expr step;
    Expr place;
    Expr held;
  };

  static Shape reversed(const Shape& shape) { return {shape.rbegin(), shape.rend()}; }

  loop::Builder& code_;
  const JointAxis& depth_;
  int64_t pitch_;
  loop::Buffer shared_;
  std::vector<Element> elements_;
};

/// Takes a sum with its part of the depth, its place in the batch, its row and its column.
using StoreSum = FunctionRef<void(const Index& at, const Expr& sum)>;

class TileWriter {
 public:
  TileWriter(loop::Builder& code, const ProductForm& form, const Tiling& tiling, const Index& tile, const Expr& thread)
      : code_(code),
        form_(form),
        part_(tile[0]),
        in_batch_(tile[1]),
        rows_{form.rows, value_at(form.left, form.batch.at(in_batch_)), tile[2] * tiling.rows, tiling.rows},
        columns_{form.columns, value_at(form.right, form.batch.at(in_batch_)), tile[3] * tiling.columns,
                 tiling.columns},
        left_(code, rows_, form.depth, thread, tiling.threads()),
        right_(code, columns_, form.depth, thread, tiling.threads()),
        row_(code.let("row", loop::floor_div(thread, columns_.spacing()))),
        column_(code.let("column", thread % columns_.spacing())) {
    for (Expr& sum : sums_) sum = new_total(code, loop::Operation::Add, form.left.dtype());
  }

  void sum_over_part(const Dim& parts) {
    const Dim slabs = Tiling::slabs(form_);
    const Expr share = code_.let("share", loop::simplify(loop::ceil_div(slabs, parts)));
    const Expr first = code_.let("first", loop::simplify(part_ * share));
    const Expr end = code_.let("end", loop::simplify(loop::min(first + share, slabs)));
    const auto fetch_if_any = [&](const Expr& slab) {
      code_.when(slab < end, [&] {
        const Expr number = as_position(code_, "next", slab, slabs);
        left_.fetch(number);
        right_.fetch(number);
      });
    };
    fetch_if_any(first);
    code_.range("slab", first, end, 1, [&](const Expr& slab) {
      left_.publish();
      right_.publish();
      code_.barrier();
      fetch_if_any(slab + 1);
      multiply_slabs();
      code_.barrier();
    });
  }

  void store(StoreSum store_sum) const {
    for (int64_t i = 0; i < per_thread; ++i) {
      if_inside(rows_, row_, i, [&](const Expr& row) {
        for (int64_t j = 0; j < per_thread; ++j) {
          if_inside(columns_, column_, j,
                    [&](const Expr& column) { store_sum({part_, in_batch_, row, column}, sums_[i * per_thread + j]); });
        }
      });
    }
  }

 private:
  void multiply_slabs() {
    code_.repeat("step", slab_depth, [&](const Expr& step) {
      const std::vector<Expr> left = left_.read(step, row_);
      const std::vector<Expr> right = right_.read(step, column_);
      for (size_t i = 0; i < sums_.size(); ++i) {
        code_.assign(sums_[i], loop::multiply_add(left[i / per_thread], right[i % per_thread], sums_[i]));
      }
    });
  }

  void if_inside(const Lines& lines, const Expr& own_first, int64_t number, loop::Builder::LoopBody body) const {
    const Dim length = lines.axis.size();
    const Expr line = lines.first + own_first + number * lines.spacing();
    code_.when(loop::simplify(line < length), [&] { body(as_position(code_, "at", line, length)); });
  }

  loop::Builder& code_;
  const ProductForm& form_;
  const Expr part_;
  const Expr in_batch_;
  const Lines rows_;
  const Lines columns_;
  const Slab left_;
  const Slab right_;
  // This thread's first, within the tile.
  const Expr row_;
  const Expr column_;
  std::array<Expr, per_thread * per_thread> sums_;
};

void write_tiles(loop::Builder& code, const ProductForm& form, const Tiling& tiling, StoreSum store_sum) {
  Shape grid = tiling.grid(form);
  grid.insert(grid.begin(), tiling.parts);
  // The host works these out, once.
  for (Dim& size : grid) size = code.let("tiles", size);
  launch(code, product(grid), tiling.threads(), [&](const Expr& block, const Expr& thread) {
    Index tile = unflatten(block, grid);
    for (size_t i = 0; i < tile.size(); ++i) {
      if (!tile[i].constant()) tile[i] = as_position(code, "tile", tile[i], grid[i]);
    }
    TileWriter writer(code, form, tiling, tile, thread);
    writer.sum_over_part(grid[0]);
    writer.store(store_sum);
  });
}

/// A second launch adds up the parts, in order. Atomic additions would give other bits on each run.
void write_in_parts(KernelWriter& kernel, const ProductForm& form, const Tiling& tiling) {
  loop::Builder& code = kernel.code;
  const Shape results = {form.batch.size(), form.rows.size(), form.columns.size()};
  const Stored partial = kernel.temporary({form.left.dtype(), {tiling.parts, results[0], results[1], results[2]}});
  write_tiles(code, form, tiling,
              [&](const Index& at, const Expr& sum) { code.store(partial.buffer(), partial.offset(at), sum); });
  const Dim parts = code.let("parts", tiling.parts);
  spread(code, results, [&](const Index& at) {
    const Expr total = new_total(code, loop::Operation::Add, partial.dtype);
    code.repeat("part", parts,
                [&](const Expr& part) { code.assign(total, total + partial({part, at[0], at[1], at[2]})); });
    finish_result(kernel, form.position(at[0], at[1], at[2]), total);
  });
}

/// Tiles that are mostly empty cost more than sharing the factors saves.
bool is_worth_tiling(const ProductForm& form) {
  constexpr int64_t least_size = 8;
  const auto may_be_long = [](const JointAxis& axis) { return axis.size()->bounds.max >= least_size; };
  return may_be_long(form.rows) && may_be_long(form.columns) && may_be_long(form.depth);
}

}  // namespace

bool write_product(KernelWriter& kernel) {
  const std::optional<ProductForm> form = ProductForm::of(kernel);
  if (!form || !is_worth_tiling(*form)) return false;
  const Tiling tiling = Tiling::best_for(*form, kernel.target);
  if (tiling.parts.is(1)) {
    write_tiles(kernel.code, *form, tiling, [&](const Index& at, const Expr& sum) {
      finish_result(kernel, form->position(at[1], at[2], at[3]), sum);
    });
  } else {
    write_in_parts(kernel, *form, tiling);
  }
  return true;
}

}  // namespace ferrule::cuda
