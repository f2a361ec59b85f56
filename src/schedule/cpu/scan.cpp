// Running sums and their like, with vectors along whichever axis is contiguous.

#include <algorithm>
#include <limits>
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

// The lines that a task takes side by side. Their totals stay in the first-level cache. With fewer, each thread's
// prefetcher would take the cache lines that its neighbour is writing, and two threads would be slower than one.
constexpr int64_t lines_in_block = 2048;
// A total is loaded and stored once for this many steps, whose rows the processor then fetches side by side.
constexpr int steps_together = 4;

/// The totals of a block of lines, between their steps.
///
/// A float32 sum is kept as two floats, since converting each term to float64 and back would take longer than reading
/// it. A few terms gather in the lesser one, and Knuth's two-sum then moves them to the greater without changing their
/// sum. So the error does not grow with the length, a term of 0 repeats a sum exactly, and a positive one never lowers
/// it. Both are halved, because the lesser is the difference of two sums, which may be twice the largest float.
class LineTotals {
 public:
  LineTotals(loop::Builder& code, loop::Operation combine, DType result)
      : code_(code),
        combine_(combine),
        is_paired_(combine == loop::Operation::Add && result == DType::F32),
        memory_(code.stack_buffer("totals", is_paired_ ? result : ops::Scan::accumulator(result),
                                  (is_paired_ ? 2 : 1) * lines_in_block)) {}

  void clear(const Lanes& lines) {
    const Expr identity = loop::splat(identity_element(combine_, memory_.dtype), lines.count);
    code_.store(memory_, lines.positions(), identity);
    if (is_paired_) code_.store(memory_, lines.positions(lines_in_block), identity);
  }

  void load(const Lanes& lines) {
    running_ = code_.let("running", memory_[lines.positions()]);
    if (is_paired_) greater_ = code_.let("greater", memory_[lines.positions(lines_in_block)]);
  }
  void add(const Expr& terms) {
    const Expr term = loop::cast(memory_.dtype, terms);
    running_ = code_.let(
        "running", is_paired_ ? loop::multiply_add(term, 0.5, running_) : loop::apply(combine_, {running_, term}));
  }
  Expr total() const { return is_paired_ ? (greater_ + running_) * 2.0 : running_; }

  void store(const Lanes& lines) {
    if (!is_paired_) return code_.store(memory_, lines.positions(), running_);
    const Expr sum = code_.let("sum", greater_ + running_);
    const Expr taken = code_.let("taken", sum - greater_);
    const Expr lost = code_.let("lost", (greater_ - (sum - taken)) + (running_ - taken));
    // What an infinite sum has lost is NaN.
    code_.store(memory_, lines.positions(),
                loop::select(loop::abs(lost) < std::numeric_limits<double>::infinity(), lost, 0.0));
    code_.store(memory_, lines.positions(lines_in_block), sum);
  }

 private:
  loop::Builder& code_;
  const loop::Operation combine_;
  const bool is_paired_;
  const loop::Buffer memory_;
  Expr running_;
  Expr greater_;
};

class ScanWriter {
 public:
  explicit ScanWriter(KernelWriter& kernel)
      : kernel_(kernel),
        code_(kernel.code),
        scan_(*kernel.stage.root().op.as<ops::Scan>()),
        shape_(kernel.result.shape),
        at_(index_variables(shape_)),
        identity_(identity_element(scan_.combine, ops::Scan::accumulator(kernel.result.dtype))),
        term_(kernel.operands(kernel.stage.root())[0](scan_.visited(at_, shape_))),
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
    const int widest = std::min(kernel_.lanes(), kernel_.target.vector_bytes / bytes_of(identity_.dtype()));
    const int lanes = keeps_order || !is_contiguous_along(term_, at_[scan_.axis]) ? 1 : lanes_along(length, widest);
    spread(kernel_, {shape_.begin(), shape_.begin() + scan_.axis}, loop::estimate(length) + 8, [&](const Index& line) {
      const Expr total = code_.local("total", loop::splat(identity_, lanes));
      for_each_vector(code_, 0, length, lanes, [&](const Lanes& vector) {
        const Binding binding{bind(line), at_[scan_.axis], vector};
        const Expr prefix = scan_of_lanes(loop::cast(identity_.dtype(), vectorise(term_, binding)));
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
    // The rows of several steps may share a cache set, so each line of memory is finished in one visit.
    const int lanes =
        lanes_along(width, loop::estimate(width) >= 4 * cache_line_words ? cache_line_words : kernel_.lanes());
    const int64_t vectors = std::min(loop::estimate(width), lines_in_block) / lanes + 1;
    // Blocks of one size keep the threads equally busy.
    const Dim block =
        loop::simplify(loop::ceil_div(width, loop::max(tasks.back(), 1) * cache_line_words) * cache_line_words);

    spread(kernel_, tasks, steps_to_expect(length) * vectors * 4, [&](const Index& task) {
      const Expr begin = code_.let("begin", task.back() * block);
      const Expr count = code_.let("count", loop::simplify(loop::clamp(width - begin, 0, block)));
      LineTotals totals(code_, scan_.combine, kernel_.result.dtype);
      code_.range("column", 0, count, lanes, [&](const Expr& first) { totals.clear({first, lanes}); });
      const auto take_steps = [&](const Expr& first_step, int steps) {
        for_each_vector(code_, 0, count, lanes, [&](const Lanes& vector) {
          totals.load(vector);
          for (int i = 0; i < steps; ++i) {
            Binding binding{bind(std::span(task).first(last)), column, {begin + vector.first, lanes, vector.mask}};
            if (!length.is(1)) binding.others.emplace_back(at_[scan_.axis], first_step + i);
            const Expr before = totals.total();
            totals.add(vectorise(term_, binding));
            store(binding, scan_.exclusive ? before : totals.total());
          }
          totals.store(vector);
        });
      };
      const Expr whole_end = loop::simplify(length - length % steps_together);
      code_.range("k", 0, whole_end, steps_together, [&](const Expr& k) { take_steps(k, steps_together); });
      code_.range("k", whole_end, length, 1, [&](const Expr& k) { take_steps(k, 1); });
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
