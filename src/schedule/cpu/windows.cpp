// Depthwise convolution and pooling: a vector of channels for a few neighbouring windows at a time, which share the
// weights and much of their input.

#include <algorithm>

#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "ops/window.h"
#include "schedule/cpu/accumulate.h"
#include "schedule/cpu/elementwise.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/reduction.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using loop::Substitution;

constexpr int64_t max_unrolled_taps = 7;

/// Lays the operands out with the channels last, so that a vector of them is one load.
void put_channels_last(KernelWriter& kernel, const Node& node) {
  const Value x = node.inputs[0];
  const Index at = index_variables(x.shape());
  if (!is_contiguous_along(kernel.operand(x)(at), at.back())) kernel.define(x, materialise(kernel, kernel.operand(x)));
  if (node.inputs.size() == 1) return;

  const Value weights = node.inputs[1];
  const Tensor source = kernel.constant_behind(weights);
  if (!source || weights.dim(0).is(1)) return;
  Axes order = all_axes(weights.rank());
  std::ranges::rotate(order, order.begin() + 1);
  const Stored packed{
      {source.dtype(), ops::permuted(weights.shape(), order)},
      kernel.weight({source, "features last", [order](const Tensor& w) { return w.transposed(order); }})};
  kernel.define(weights, [=](const Index& i) { return loop::cast(weights.dtype(), packed(ops::permuted(i, order))); });
}

class WindowWriter {
 public:
  WindowWriter(KernelWriter& kernel, const ReductionNest& nest)
      : kernel_(kernel),
        nest_(nest),
        position_(nest.variables.end()[-2]),
        width_(nest.extents.end()[-2]),
        channels_(nest.extents.back()),
        lanes_(lanes_along(channels_, kernel.lanes())),
        tile_width_(std::clamp<int64_t>(width_->bounds.max, 1, independent_sums)),
        outer_(nest.reduced) {
    // The axis that the tile's windows slide along is the innermost, where it can be unrolled.
    auto sliding =
        std::ranges::find_if(outer_, [&](const ReductionAxis& axis) { return range_depends_on(axis, position_); });
    if (sliding == outer_.end()) --sliding;
    taps_ = *sliding;
    outer_.erase(sliding);
  }

  void write() {
    Shape tasks(nest_.extents.begin(), nest_.extents.end() - 1);
    tasks.back() = loop::simplify(loop::ceil_div(width_, tile_width_));
    spread(kernel_, tasks, nest_.cycles * tile_width_ * loop::estimate(channels_) / lanes_ / 2, [&](const Index& task) {
      const Substitution line = nest_.bind(std::span(task).first(task.size() - 1));
      const Expr first = kernel_.code.let("first", task.back() * tile_width_);
      const Expr last = first + (tile_width_ - 1);
      const Expr is_interior = last < width_ && value_at(taps_.begin, {{position_, first}}) <= 0 &&
                               value_at(taps_.end, {{position_, last}}) >= taps_.extent();
      kernel_.code.when(
          loop::simplify(is_interior), [&] { write_tile(line, first, true); }, [&] { write_tile(line, first, false); });
    });
  }

 private:
  /// In the interior every tap of the sliding axis falls on the input. At the border each is tested.
  void write_tile(const Substitution& line, const Expr& first, bool is_interior) const {
    loop::Builder& code = kernel_.code;
    std::vector<Substitution> windows;
    for (int64_t i = 0; i < tile_width_; ++i) {
      // Past the edge the last window is computed again.
      const Expr position =
          is_interior ? first + i : code.let("position", loop::simplify(loop::min(first + i, width_ - 1)));
      windows.push_back(line + Substitution{{position_, position}});
    }

    for_each_vector(code, 0, channels_, lanes_, [&](const Lanes& vector) {
      const std::vector<Expr> totals = nest_.new_totals(windows.size(), lanes_);
      nest_.loop_over(outer_, line, [&](const Substitution& outer) {
        const auto add_tap = [&](const Expr& tap) {
          for (size_t i = 0; i < windows.size(); ++i) {
            const Binding binding{windows[i] + outer + Substitution{{taps_.variable, tap}}, nest_.variables.back(),
                                  vector};
            const Expr is_inside = tap >= value_at(taps_.begin, windows[i]) && tap < value_at(taps_.end, windows[i]);
            code.when(is_inside || is_interior, [&] { nest_.add_term(totals[i], binding); });
          }
        };
        const int64_t count = taps_.extent().integer().value_or(loop::max_size);
        if (!is_interior || count > max_unrolled_taps) return code.repeat("tap", taps_.extent(), add_tap);
        for (int64_t tap = 0; tap < count; ++tap) add_tap(tap);
      });
      for (size_t i = 0; i < windows.size(); ++i)
        nest_.epilogue.store({windows[i], nest_.variables.back(), vector}, totals[i]);
    });
  }

  KernelWriter& kernel_;
  const ReductionNest& nest_;
  const Expr position_;
  const Dim width_;
  const Dim channels_;
  const int lanes_;
  const int64_t tile_width_;
  std::vector<ReductionAxis> outer_;
  ReductionAxis taps_;
};

bool accepts(const KernelWriter& kernel) {
  const Node* node = kernel.group.anchor;
  return node != nullptr && node->output().rank() > 0 &&
         (node->op.as<ops::Convolve>() != nullptr || node->op.as<ops::ReduceWindow>() != nullptr);
}

void write_windows(KernelWriter& kernel) {
  put_channels_last(kernel, *kernel.group.anchor);
  const ReductionNest nest(kernel);
  if (nest.variables.size() < 2 || nest.reduced.empty() || !prefers_vectors_of_results(nest, kernel.lanes())) {
    return write_reduction(kernel, nest);
  }
  WindowWriter(kernel, nest).write();
}

}  // namespace

const Generator windows_generator{"windows", accepts, write_windows};

}  // namespace ferrule::cpu
