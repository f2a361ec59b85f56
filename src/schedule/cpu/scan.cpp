// Running sums and their like, with vectors along whichever axis is contiguous.

#include <algorithm>
#include <numeric>
#include <utility>

#include "loop/simplify.h"
#include "ops/reduction.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/products/register_tile.h"
#include "schedule/cpu/threads.h"
#include "schedule/cpu/vectorise.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

// The lines that a task takes side by side. Their totals stay in the first-level cache.
constexpr int64_t lines_in_block = 512;

class ScanWriter {
 public:
  explicit ScanWriter(KernelWriter& kernel)
      : kernel_(kernel),
        code_(kernel.code),
        scan_(*kernel.stage.root().op.as<ops::Scan>()),
        shape_(kernel.result.shape),
        at_(index_variables(shape_)),
        identity_(identity_element(scan_.combine, ops::Scan::accumulator(kernel.result.dtype))),
        term_(loop::cast(identity_.dtype(), kernel.operands(kernel.stage.root())[0](scan_.visited(at_, shape_)))),
        place_(kernel.result(scan_.visited(at_, shape_))) {}

  void write() {
    int64_t last = std::ssize(shape_) - 1;
    while (last > scan_.axis && shape_[last].is(1)) --last;
    last == scan_.axis ? write_along() : write_across(last);
  }

 private:
  Expr combined(const Expr& a, const Expr& b) const { return loop::apply(scan_.combine, {a, b}); }

  void store(const Binding& binding, const Expr& totals) {
    store_vector(code_, place_, binding, loop::cast(kernel_.result.dtype, totals));
  }

  loop::Substitution bind(std::span<const Expr> positions) const {
    loop::Substitution values;
    for (size_t axis = 0; axis < positions.size(); ++axis) {
      if (!shape_[axis].is(1) && std::cmp_not_equal(axis, scan_.axis)) values.emplace_back(at_[axis], positions[axis]);
    }
    return values;
  }

  /// Sklansky's prefix network. As in a plain loop, a term of 0 repeats a sum exactly and a positive one never lowers
  /// it.
  Expr scan_of_lanes(Expr vector) {
    const int lanes = vector.lanes();
    for (int half = 1; half < lanes; half *= 2) {
      std::vector<int> ends(lanes);
      for (int lane = 0; lane < lanes; ++lane) ends[lane] = (lane & half) != 0 ? lane / half * half - 1 : lanes + lane;
      vector = code_.let("prefix", vector);
      vector = combined(loop::shuffle({vector, loop::splat(identity_, lanes)}, std::move(ends)), vector);
    }
    return code_.let("prefix", vector);
  }

  Expr moved_up(const Expr& vector) const {
    const int lanes = vector.lanes();
    if (lanes == 1) return identity_;
    std::vector<int> order(lanes);
    std::iota(order.begin(), order.end(), lanes - 1);
    return loop::shuffle({loop::splat(identity_, lanes), vector}, std::move(order));
  }

  /// One line at a time, a vector of its elements in each step.
  void write_along() {
    const Dim& length = shape_[scan_.axis];
    // In another order a product of floats could overflow where the running one does not.
    const bool keeps_order = scan_.combine == loop::Operation::Mul && is_float(term_.dtype());
    const int widest = std::min(kernel_.lanes(), kernel_.target.vector_bytes / bytes_of(term_.dtype()));
    const int lanes = keeps_order || !is_contiguous_along(term_, at_[scan_.axis]) ? 1 : lanes_along(length, widest);
    spread(kernel_, {shape_.begin(), shape_.begin() + scan_.axis}, loop::estimate(length) + 8, [&](const Index& line) {
      const Expr total = code_.local("total", loop::splat(identity_, lanes));
      for_each_vector(code_, 0, length, lanes, [&](const Lanes& vector) {
        const Binding binding{bind(line), at_[scan_.axis], vector};
        const Expr prefix = scan_of_lanes(vectorise(term_, binding));
        store(binding, combined(total, scan_.exclusive ? moved_up(prefix) : prefix));
        code_.assign(total, combined(total, loop::shuffle({prefix}, std::vector(lanes, lanes - 1))));
      });
    });
  }

  /// A block of lines at a time, which lie side by side along the axis `last` and those that merge with it.
  void write_across(int64_t last) {
    const Expr& column = at_[last];
    Shape tasks(shape_.begin(), shape_.begin() + last + 1);
    Dim width = shape_[last];
    for (int64_t axis = last - 1; axis > scan_.axis; --axis) {
      if (!shape_[axis].is(1) && !can_merge_axes(term_, at_[axis], column, width)) break;
      width = loop::simplify(width * std::exchange(tasks[axis], int64_t{1}));
    }
    const Dim length = std::exchange(tasks[scan_.axis], int64_t{1});
    tasks.back() = loop::simplify(loop::ceil_div(width, lines_in_block));
    const int lanes = lanes_along(width, kernel_.lanes());
    const int64_t vectors = std::min(loop::estimate(width), lines_in_block) / lanes + 1;
    // Blocks of one size keep the threads equally busy.
    const Dim block =
        loop::simplify(loop::ceil_div(width, loop::max(tasks.back(), 1) * cache_line_words) * cache_line_words);

    spread(kernel_, tasks, loop::estimate(length) * vectors * 4, [&](const Index& task) {
      const Expr begin = code_.let("begin", task.back() * block);
      const Expr count = code_.let("count", loop::simplify(loop::clamp(width - begin, 0, block)));
      const loop::Buffer totals = code_.stack_buffer("totals", term_.dtype(), lines_in_block);
      code_.range("column", 0, count, lanes, [&](const Expr& first) {
        code_.store(totals, loop::ramp(first, 1, lanes), loop::splat(identity_, lanes));
      });
      code_.repeat("k", length, [&](const Expr& k) {
        loop::Substitution values = bind(std::span(task).first(last));
        if (!length.is(1)) values.emplace_back(at_[scan_.axis], k);
        for_each_vector(code_, 0, count, lanes, [&](const Lanes& vector) {
          const Binding binding{values, column, {begin + vector.first, lanes, vector.mask}};
          const Expr before = code_.let("before", totals[vector.positions()]);
          const Expr total = code_.let("total", combined(before, vectorise(term_, binding)));
          code_.store(totals, vector.positions(), total);
          store(binding, scan_.exclusive ? before : total);
        });
      });
    });
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const ops::Scan& scan_;
  const Shape& shape_;
  const Index at_;
  const Expr identity_;
  const Expr term_;
  const Expr place_;
};

}  // namespace

const Generator scan_generator{
    "scan", [](const KernelWriter& kernel) { return kernel.stage.root().op.as<ops::Scan>() != nullptr; },
    [](KernelWriter& kernel) { ScanWriter(kernel).write(); }};

}  // namespace ferrule::cpu
