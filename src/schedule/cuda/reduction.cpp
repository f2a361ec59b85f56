// Any reduction, from its formula alone: sums over axes, pooling, depthwise convolution, and products with a vector.

#include "loop/simplify.h"
#include "schedule/cuda/generators.h"
#include "schedule/cuda/sums.h"
#include "schedule/cuda/threads.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;

/// A thread is through this many terms before a team would have combined its own.
constexpr int64_t few_terms = 64;
/// Results for each multiprocessor that keep it busy with a thread each.
constexpr int64_t many_results = 256;

void add_terms(loop::Builder& code, const Formula& formula, const Expr& total, loop::Substitution values) {
  if (values.size() == formula.axes.size()) {
    return accumulate(code, formula.combine, total, value_at(formula.term, values));
  }
  const ReductionAxis& axis = formula.axes[values.size()];
  code.range("k", axis.begin, axis.end, 1, [&](const Expr& k) {
    values.emplace_back(axis.variable, k);
    add_terms(code, formula, total, values);
  });
}

void write_with_threads(KernelWriter& kernel) {
  spread(kernel.code, kernel.result.shape, [&](const Index& at) {
    const Formula formula = kernel.formula(*kernel.group.anchor, at);
    const Expr total = new_total(kernel.code, formula.combine, formula.term.dtype());
    add_terms(kernel.code, formula, total, {});
    finish_result(kernel, at, total);
  });
}

void write_with_teams(KernelWriter& kernel, const JointAxis& reduced, const Formula& formula, const Index& variables) {
  const Shape& shape = kernel.result.shape;
  const int64_t size = Team::size_for(kernel.target, product(shape), reduced.size());
  spread_teams(kernel.code, shape, size, [&](const Index& at, const Team& team) {
    const Expr share = new_total(kernel.code, formula.combine, formula.term.dtype());
    team.repeat(reduced.size(), [&](const Expr& k) {
      loop::Substitution values = reduced.at(k);
      for (size_t axis = 0; axis < at.size(); ++axis) {
        if (!shape[axis].is(1)) values.emplace_back(variables[axis], at[axis]);
      }
      accumulate(kernel.code, formula.combine, share, value_at(formula.term, values));
    });
    const Expr total = team.combine(formula.combine, share);
    kernel.code.when(team.is_leader(), [&] { finish_result(kernel, at, total); });
  });
}

/// Teams make up for having few results, and read terms that lie side by side in one go.
bool is_for_teams(const KernelWriter& kernel, const JointAxis& reduced, const Expr& term) {
  if (loop::estimate(reduced.size()) <= few_terms) return false;
  const int64_t results = loop::estimate(product(kernel.result.shape));
  return results < many_results * kernel.target.multiprocessors || reduced.is_read_along(term);
}

}  // namespace

void write_reduction(KernelWriter& kernel) {
  const Index variables = index_variables(kernel.result.shape);
  const Formula formula = kernel.formula(*kernel.group.anchor, variables);
  const std::optional<JointAxis> reduced = join(formula.axes);
  if (reduced && is_for_teams(kernel, *reduced, formula.term))
    return write_with_teams(kernel, *reduced, formula, variables);
  write_with_threads(kernel);
}

}  // namespace ferrule::cuda
