// Any reduction, from its formula alone: depthwise convolution, pooling, sums over some axes, and the matmuls and
// convolutions that the register tile does not take.

#include <algorithm>
#include <numeric>

#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "ops/window.h"
#include "schedule/cpu/accumulate.h"
#include "schedule/cpu/elementwise.h"
#include "schedule/cpu/epilogue.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using loop::Substitution;

// Independent sums in flight, enough to hide the latency of a multiply-add.
constexpr int tile_size = 4;
constexpr int64_t max_unrolled_taps = 7;

Expr bound(const Expr& expr, const Substitution& values) { return loop::simplify(loop::substitute(expr, values)); }

bool bounds_depend_on(const ReductionAxis& axis, const Expr& variable) {
  return loop::depends_on(axis.begin, variable) || loop::depends_on(axis.end, variable);
}

/// Lays a convolution's operands out with the channels last, so that a vector of them is one load.
void put_channels_last(KernelWriter& kernel, const Node& convolution) {
  const Value x = convolution.inputs[0];
  const Index at = index_variables(x.shape());
  if (!is_contiguous_along(kernel.operand(x)(at), at.back())) kernel.define(x, materialise(kernel, kernel.operand(x)));

  const Value weights = convolution.inputs[1];
  const Tensor source = kernel.constant_behind(weights);
  if (!source) return;
  Axes order = all_axes(weights.rank());
  std::ranges::rotate(order, order.begin() + 1);
  const Stored packed{
      {source.dtype(), ops::permuted(weights.shape(), order)},
      kernel.weight({source, "features last", [order](const Tensor& w) { return w.transposed(order); }})};
  kernel.define(weights, [=](const Index& i) { return loop::cast(weights.dtype(), packed(ops::permuted(i, order))); });
}

class ReductionWriter {
 public:
  explicit ReductionWriter(KernelWriter& kernel)
      : kernel_(kernel), code_(kernel.code), epilogue_(kernel), formula_(epilogue_.formula()) {
    for (int64_t axis = 0; axis < kernel.result.rank(); ++axis) {
      if (kernel.result.shape[axis].is(1)) continue;
      variables_.push_back(epilogue_.at()[axis]);
      extents_.push_back(kernel.result.shape[axis]);
    }
    std::ranges::copy_if(formula_.axes, std::back_inserter(axes_), [&](const ReductionAxis& axis) {
      const bool is_trivial = axis.begin.is(0) && axis.end.is(1);
      if (is_trivial) trivial_axes_.emplace_back(axis.variable, int64_t{0});
      return !is_trivial;
    });
    cycles_ = cycles_of(formula_.term);
    for (const ReductionAxis& axis : axes_) cycles_ *= std::max<int64_t>(loop::estimate(axis.extent()), 1);
  }

  void write() {
    const auto shifts_a_window = [&](const Expr& variable) {
      return std::ranges::any_of(axes_, [&](const ReductionAxis& axis) { return bounds_depend_on(axis, variable); });
    };
    const bool can_go_across = !variables_.empty() && !shifts_a_window(variables_.back());
    const bool prefers_along = !axes_.empty() && is_contiguous_along(formula_.term, axes_.back().variable) &&
                               (!can_go_across || !is_contiguous_along(formula_.term, variables_.back()) ||
                                lanes_along(extents_.back(), kernel_.lanes()) == 1);
    if (!can_go_across || prefers_along) return write_one_by_one();
    if (variables_.size() > 1 && kernel_.group.anchor->inputs[0].rank() > 2 && axes_.size() <= 3 && is_window()) {
      return write_window_tiles();
    }
    write_across();
  }

 private:
  bool is_window() const {
    const Op& op = kernel_.group.anchor->op;
    return op.as<ops::Convolve>() != nullptr || op.as<ops::ReduceWindow>() != nullptr;
  }

  Substitution bind_leading(const Index& at, size_t count) const {
    Substitution values = trivial_axes_;
    for (size_t i = 0; i < count; ++i) values.emplace_back(variables_[i], at[i]);
    return values;
  }

  Expr new_total(int lanes) const { return new_accumulator(code_, formula_.combine, formula_.term.dtype(), lanes); }

  /// Runs `body` with values for the variables of `axes` added to `values`.
  void loop_over(std::span<const ReductionAxis> axes, const Substitution& values,
                 FunctionRef<void(const Substitution&)> body) const {
    if (axes.empty()) return body(values);
    code_.range("k", bound(axes[0].begin, values), bound(axes[0].end, values), 1, [&](const Expr& k) {
      Substitution inner = values;
      inner.emplace_back(axes[0].variable, k);
      loop_over(axes.subspan(1), inner, body);
    });
  }

  /// One result at a time, with vectors along the innermost reduced axis.
  void write_one_by_one() {
    spread(code_, extents_, cycles_ / kernel_.lanes() + 16, [&](const Index& at) {
      const Substitution values = bind_leading(at, at.size());
      if (axes_.empty()) return epilogue_.store({values}, vectorise(formula_.term, {values}));
      const Expr total = new_total(1);
      const ReductionAxis& inner = axes_.back();
      const int lanes =
          is_contiguous_along(formula_.term, inner.variable) ? lanes_along(inner.extent(), kernel_.lanes()) : 1;
      loop_over(std::span(axes_).first(axes_.size() - 1), values, [&](const Substitution& outer) {
        accumulate(code_, formula_.combine, total,
                   reduce_along(code_, formula_.combine, total.dtype(), bound(inner.begin, outer),
                                bound(inner.end, outer), lanes, cycles_of(formula_.term), [&](const Lanes& vector) {
                                  return vectorise(formula_.term, {outer, inner.variable, vector});
                                }));
      });
      epilogue_.store({values}, total);
    });
  }

  /// Several vectors of results at a time, side by side along the last axis.
  void write_across() {
    const Dim& length = extents_.back();
    const int lanes = lanes_along(length, kernel_.lanes());
    const int width = tile_size * lanes;
    Shape tasks = extents_;
    tasks.back() = loop::simplify(loop::ceil_div(length, width));
    spread(code_, tasks, cycles_ * tile_size, [&](const Index& task) {
      const Substitution values = bind_leading(task, task.size() - 1);
      const auto reduce = [&](const std::vector<Lanes>& vectors) {
        std::vector<Expr> totals(vectors.size());
        for (Expr& total : totals) total = new_total(lanes);
        loop_over(axes_, values, [&](const Substitution& point) {
          for (size_t i = 0; i < vectors.size(); ++i) {
            accumulate(code_, formula_.combine, totals[i],
                       vectorise(formula_.term, {point, variables_.back(), vectors[i]}));
          }
        });
        for (size_t i = 0; i < vectors.size(); ++i) epilogue_.store({values, variables_.back(), vectors[i]}, totals[i]);
      };
      const Expr first = task.back() * width;
      const Expr whole_end = loop::simplify(length - length % width);
      code_.when(
          loop::simplify(first < whole_end),
          [&] {
            std::vector<Lanes> vectors(tile_size);
            for (int i = 0; i < tile_size; ++i) vectors[i] = {first + i * lanes, lanes};
            reduce(vectors);
          },
          [&] { for_each_vector(code_, whole_end, length, lanes, [&](const Lanes& vector) { reduce({vector}); }); });
    });
  }

  /// A vector of channels for a few neighbouring windows at a time. They share the weights, and much of their input.
  void write_window_tiles() {
    const Expr& position = variables_.end()[-2];
    const Dim& width = extents_.end()[-2];
    const Dim& channels = extents_.back();
    const int lanes = lanes_along(channels, kernel_.lanes());
    const int64_t windows = std::min<int64_t>(tile_size, std::max<int64_t>(width->bounds.max, 1));

    // The axis that the tile's windows slide along goes innermost.
    auto sliding =
        std::ranges::find_if(axes_, [&](const ReductionAxis& axis) { return bounds_depend_on(axis, position); });
    if (sliding != axes_.end()) std::rotate(sliding, sliding + 1, axes_.end());

    Shape tasks(extents_.begin(), extents_.end() - 1);
    tasks.back() = loop::simplify(loop::ceil_div(width, windows));
    spread(code_, tasks, cycles_ * windows * loop::estimate(channels) / lanes / 2, [&](const Index& task) {
      // The last tile steps back over its neighbour rather than run short. Both then write the same values, so it is
      // left where it is when another thread may have the neighbour.
      const Expr first = code_.let("first", task.back() * windows);
      std::vector<Substitution> whole(windows, bind_leading(task, task.size() - 1));
      std::vector<Substitution> clamped = whole;
      Expr is_inside = first + windows <= width;
      for (int64_t i = 0; i < windows; ++i) {
        whole[i].emplace_back(position, first + i);
        clamped[i].emplace_back(position, code_.let("position", loop::simplify(loop::min(first + i, width - 1))));
      }
      if (!axes_.empty()) {
        const ReductionAxis& taps = axes_.back();
        is_inside =
            is_inside && bound(taps.begin, whole.front()) <= 0 && bound(taps.end, whole.back()) >= taps.extent();
      }
      const auto write_tile = [&](const std::vector<Substitution>& tile, bool is_whole) {
        for_each_vector(code_, 0, channels, lanes,
                        [&](const Lanes& vector) { reduce_windows(tile, vector, is_whole); });
      };
      code_.when(loop::simplify(is_inside), [&] { write_tile(whole, true); }, [&] { write_tile(clamped, false); });
    });
  }

  /// In a whole tile every tap of the innermost axis falls on the input. At the border each is tested.
  void reduce_windows(const std::vector<Substitution>& tile, const Lanes& vector, bool is_whole) {
    std::vector<Expr> totals(tile.size());
    for (Expr& total : totals) total = new_total(vector.count);
    const auto add_term = [&](size_t i, Substitution point, const Expr& tap) {
      point.back() = tile[i].back();
      point.insert(point.end(), outer_taps_.begin(), outer_taps_.end());
      if (tap.defined()) point.emplace_back(axes_.back().variable, tap);
      accumulate(code_, formula_.combine, totals[i], vectorise(formula_.term, {point, variables_.back(), vector}));
    };
    if (axes_.empty()) {
      for (size_t i = 0; i < tile.size(); ++i) add_term(i, tile[i], {});
    } else {
      const ReductionAxis& taps = axes_.back();
      loop_over(std::span(axes_).first(axes_.size() - 1), tile.front(), [&](const Substitution& outer) {
        outer_taps_.assign(outer.begin() + std::ssize(tile.front()), outer.end());
        const auto add_tap = [&](const Expr& tap) {
          for (size_t i = 0; i < tile.size(); ++i) {
            const Expr is_inside =
                is_whole ? Expr(true) : tap >= bound(taps.begin, tile[i]) && tap < bound(taps.end, tile[i]);
            code_.when(is_inside, [&] { add_term(i, tile[i], tap); });
          }
        };
        if (taps.extent()->bounds.max > max_unrolled_taps || !taps.extent().integer() || !is_whole) {
          return code_.repeat("tap", taps.extent(), add_tap);
        }
        for (int64_t tap = 0; tap < *taps.extent().integer(); ++tap) add_tap(tap);
      });
    }
    for (size_t i = 0; i < tile.size(); ++i) epilogue_.store({tile[i], variables_.back(), vector}, totals[i]);
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const Epilogue epilogue_;
  const Formula& formula_;
  // The result's axes and the reduced ones, without those of size 1.
  Index variables_;
  Shape extents_;
  std::vector<ReductionAxis> axes_;
  Substitution trivial_axes_;
  Substitution outer_taps_;
  int64_t cycles_;
};

void write_reduction(KernelWriter& kernel) {
  if (kernel.group.anchor->op.as<ops::Convolve>() != nullptr) put_channels_last(kernel, *kernel.group.anchor);
  ReductionWriter(kernel).write();
}

}  // namespace

const Generator reduction_generator{
    "reduction", [](const KernelWriter& kernel) { return kernel.group.kind == GroupKind::Reduction; }, write_reduction};

}  // namespace ferrule::cpu
