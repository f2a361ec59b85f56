#include "schedule/cpu/reduction_nest.h"

#include <algorithm>

#include "loop/simplify.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {

using loop::Expr;
using loop::Substitution;

ReductionNest::ReductionNest(KernelWriter& kernel)
    : code(kernel.code), epilogue(kernel), formula(epilogue.formula()), cycles(cycles_of(formula.term)) {
  for (int64_t axis = 0; axis < kernel.result.rank(); ++axis) {
    if (kernel.result.shape[axis].is(1)) continue;
    variables.push_back(epilogue.at()[axis]);
    extents.push_back(kernel.result.shape[axis]);
  }
  for (const ReductionAxis& axis : formula.axes) {
    if (axis.begin.is(0) && axis.end.is(1)) {
      skipped_.emplace_back(axis.variable, int64_t{0});
    } else {
      reduced.push_back(axis);
    }
  }
  cycles *= std::max<int64_t>(steps_to_expect(size_of(reduced)), 1);
  merge_result_axes();
  merge_reduced_axes();
}

void ReductionNest::merge_result_axes() {
  while (variables.size() > 1) {
    const Expr outer = variables.end()[-2];
    const Expr& inner = variables.back();
    const bool merges = !moves_a_window(outer) && !moves_a_window(inner) &&
                        can_merge_axes(formula.term, outer, inner, extents.back()) &&
                        epilogue.can_merge(outer, inner, extents.back());
    if (!merges) return;
    skipped_.emplace_back(outer, int64_t{0});
    extents.back() = loop::simplify(extents.end()[-2] * extents.back());
    variables.erase(variables.end() - 2);
    extents.erase(extents.end() - 2);
  }
}

void ReductionNest::merge_reduced_axes() {
  const auto is_whole = [](const ReductionAxis& axis) {
    return axis.begin.is(0) && loop::same(axis.end, axis.extent());
  };
  while (reduced.size() > 1) {
    const ReductionAxis outer = reduced.end()[-2];
    const ReductionAxis inner = reduced.back();
    if (!is_whole(outer) || !is_whole(inner) ||
        !can_merge_axes(formula.term, outer.variable, inner.variable, inner.extent()))
      return;
    reduced.pop_back();
    reduced.back() = ReductionAxis::over(loop::simplify(outer.extent() * inner.extent()));
    formula.term =
        loop::substitute(formula.term, {{outer.variable, int64_t{0}}, {inner.variable, reduced.back().variable}});
  }
}

bool ReductionNest::moves_a_window(const Expr& variable) const {
  return std::ranges::any_of(reduced, [&](const ReductionAxis& axis) {
    return loop::depends_on(axis.begin, variable) || loop::depends_on(axis.end, variable);
  });
}

Substitution ReductionNest::bind(std::span<const Expr> positions) const {
  Substitution values = skipped_;
  for (size_t i = 0; i < positions.size(); ++i) values.emplace_back(variables[i], positions[i]);
  return values;
}

void ReductionNest::loop_over(std::span<const ReductionAxis> axes, const Substitution& values,
                              FunctionRef<void(const Substitution&)> body) const {
  if (axes.empty()) return body({});
  code.range("k", value_at(axes[0].begin, values), value_at(axes[0].end, values), 1, [&](const Expr& k) {
    loop_over(axes.subspan(1), values,
              [&](const Substitution& inner) { body(inner + Substitution{{axes[0].variable, k}}); });
  });
}

Dim size_of(std::span<const ReductionAxis> axes) {
  Shape extents;
  for (const ReductionAxis& axis : axes) extents.push_back(axis.extent());
  return loop::simplify(product(extents));
}

}  // namespace ferrule::cpu
