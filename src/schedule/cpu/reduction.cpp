// Any reduction, from its formula alone: sums over some axes, and whatever the generators before this one leave.

#include <algorithm>

#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "ops/reduction.h"
#include "ops/window.h"
#include "schedule/cpu/accumulate.h"
#include "schedule/cpu/generators.h"
#include "schedule/cpu/products/register_tile.h"
#include "schedule/cpu/reduction_nest.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using loop::Substitution;

/// One result at a time, with vectors along the innermost reduced axis.
void write_one_by_one(KernelWriter& kernel, const ReductionNest& nest) {
  const Formula& formula = nest.formula;
  spread(kernel, nest.extents, nest.cycles / kernel.lanes() + 16, [&](const Index& at) {
    const Substitution values = nest.bind(at);
    if (nest.reduced.empty()) return nest.epilogue.store({values}, vectorise(formula.term, {values}));

    const ReductionAxis& inner = nest.reduced.back();
    const int lanes =
        is_contiguous_along(formula.term, inner.variable) ? lanes_along(inner.extent(), kernel.lanes()) : 1;
    const auto outer_axes = std::span(nest.reduced).first(nest.reduced.size() - 1);
    RunReducer reducer(kernel.code, {{formula.combine, formula.term.dtype()}}, lanes, size_of(outer_axes),
                       inner.extent(), cycles_of(formula.term));
    nest.loop_over(outer_axes, values, [&](const Substitution& outer) {
      reducer.add_run(value_at(inner.begin, values), value_at(inner.end, values), [&](size_t, const Lanes& vector) {
        return vectorise(formula.term, {values + outer, inner.variable, vector});
      });
    });
    nest.epilogue.store({values}, reducer.total(0));
  });
}

/// The reduced axes for results side by side. Where a padded window moves with `column`, its lanes differ in their
/// range of taps, so each lane is masked.
struct SharedAxes {
  std::vector<ReductionAxis> axes;  ///< With all the taps.
  Expr has_tap = true;              ///< Whether the result at `column` has the tap that the axes' variables name.
  Expr has_all_taps = true;         ///< It holds between any two columns where it does.

  SharedAxes(const ReductionNest& nest, const Expr& column) : axes(nest.reduced) {
    for (ReductionAxis& axis : axes) {
      if (!loop::depends_on(axis.begin, column) && !loop::depends_on(axis.end, column)) continue;
      // Narrow lanes make each comparison one instruction, and the ends are the same for all taps.
      const DType dtype = axis.extent()->bounds.max <= INT32_MAX ? DType::I32 : DType::I64;
      const auto narrow = [&](const Expr& tap) { return loop::cast(dtype, loop::clamp(tap, 0, axis.extent())); };
      has_tap = has_tap && narrow(axis.variable) >= narrow(axis.begin) && narrow(axis.variable) < narrow(axis.end);
      has_all_taps = has_all_taps && axis.begin <= 0 && axis.end >= axis.extent();
      axis = {axis.variable, int64_t{0}, axis.extent()};
    }
  }
};

/// The taps that any result from column `first` to `last` has, which are few if a window is far wider than its input.
std::vector<ReductionAxis> taps_between(std::vector<ReductionAxis> axes, const Expr& column, const Expr& first,
                                        const Expr& last) {
  // A later window meets the input with earlier taps.
  for (ReductionAxis& axis : axes) {
    axis.begin = loop::substitute(axis.begin, {{column, last}});
    axis.end = loop::substitute(axis.end, {{column, first}});
  }
  return axes;
}

/// Several vectors of results at a time, side by side along the last axis.
void write_across(KernelWriter& kernel, const ReductionNest& nest) {
  const Formula& formula = nest.formula;
  const Expr& column = nest.variables.back();
  const Dim& length = nest.extents.back();
  const int lanes = lanes_along(length, kernel.lanes());
  const int width = independent_sums * lanes;
  Shape tasks = nest.extents;
  tasks.back() = loop::simplify(loop::ceil_div(length, width));

  // A short run from each of many rows is more than the processor's own prefetcher follows.
  constexpr int64_t most_followed_rows = 16;
  const bool fetches_ahead = kernel.stage.anchor->op.as<ops::Reduce>() != nullptr &&
                             steps_to_expect(size_of(nest.reduced)) > most_followed_rows;
  const SharedAxes shared(nest, column);
  const Expr term_at_border =
      loop::if_then_else(shared.has_tap, formula.term, identity_element(formula.combine, formula.term.dtype()));

  spread(kernel, tasks, nest.cycles * independent_sums, [&](const Index& task) {
    const Substitution values = nest.bind(std::span(task).first(task.size() - 1));
    const auto reduce = [&](const Expr& term, std::span<const ReductionAxis> axes, const std::vector<Lanes>& vectors) {
      const int64_t count = std::ssize(vectors);
      Accumulators sums(kernel.code, formula.combine, {formula.term.dtype(), lanes}, count, size_of(nest.reduced));
      nest.loop_over(axes, values, [&](const Substitution& point) {
        for (int64_t i = 0; i < count; ++i) sums.add(i, vectorise(term, {values + point, column, vectors[i]}));
        sums.end_step();
        if (!fetches_ahead || count == 1) return;
        for (int64_t ahead = width; ahead < 2 * width; ahead += cache_line_words) {
          const Substitution next{{column, vectors[0].first + ahead}};
          prefetch_loads(kernel.code, loop::substitute(formula.term, values + point + next), 2);
        }
      });
      for (int64_t i = 0; i < count; ++i) nest.epilogue.store({values, column, vectors[i]}, sums.total(i));
    };
    const auto reduce_at_border = [&](const std::vector<Lanes>& vectors) {
      const Expr last = loop::min(vectors.back().first + lanes, length) - 1;
      reduce(term_at_border, taps_between(nest.reduced, column, vectors.front().first, last), vectors);
    };
    const Expr first = task.back() * width;
    const Expr whole_end = loop::simplify(length - length % width);
    const auto reduce_whole = [&] {
      std::vector<Lanes> vectors(independent_sums);
      for (int i = 0; i < independent_sums; ++i) vectors[i] = {first + i * lanes, lanes};
      const auto is_inside = [&](const Expr& at) {
        return value_at(shared.has_all_taps, values + Substitution{{column, at}});
      };
      kernel.code.when(
          is_inside(first) && is_inside(first + (width - 1)), [&] { reduce(formula.term, shared.axes, vectors); },
          [&] { reduce_at_border(vectors); });
    };
    const auto reduce_rest = [&] {
      for_each_vector(kernel.code, whole_end, length, lanes, [&](const Lanes& vector) { reduce_at_border({vector}); });
    };
    kernel.code.when(loop::simplify(first < whole_end), reduce_whole, reduce_rest);
  });
}

/// Whether neighbouring results along the last axis can be one vector, and that beats vectors along a reduced axis.
bool prefers_vectors_of_results(const ReductionNest& nest, int lanes) {
  if (nest.variables.empty()) return false;
  const bool is_contiguous = is_contiguous_along(nest.formula.term, nest.variables.back());
  if (nest.moves_a_window(nest.variables.back()) && !is_contiguous) return false;
  if (nest.reduced.empty() || !is_contiguous_along(nest.formula.term, nest.reduced.back().variable)) return true;
  // Rows too short for a vector of their own are read side by side, from a few whole vectors.
  const bool has_short_rows = size_of(nest.reduced)->bounds.max < 4;
  return (is_contiguous || has_short_rows) && lanes_along(nest.extents.back(), lanes) > 1;
}

/// A convolution with few features is summed along its channels, which its constant weights should then end with too.
void put_channels_last(KernelWriter& kernel, const Node& node) {
  if (node.op.as<ops::Convolve>() == nullptr) return;
  const Value weights = node.inputs[1];
  Axes order = all_axes(weights.rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  kernel.store_transposed(weights, order);
}

void write_reduction(KernelWriter& kernel) {
  put_channels_last(kernel, *kernel.stage.anchor);
  const ReductionNest nest(kernel);
  if (prefers_vectors_of_results(nest, kernel.lanes())) return write_across(kernel, nest);
  write_one_by_one(kernel, nest);
}

}  // namespace

const Generator reduction_generator{
    "reduction", [](const KernelWriter& kernel) { return kernel.stage.kind == StageKind::Reduction; }, write_reduction};

}  // namespace ferrule::cpu
