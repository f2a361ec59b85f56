// Any reduction, from its formula alone: sums over axes, pooling, depthwise convolution, and products with a vector.

#include "loop/gpu.h"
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

/// A reduction whose terms can be counted through, and so shared out.
class TeamWriter {
 public:
  TeamWriter(KernelWriter& kernel, Index variables, Formula formula, JointAxis reduced)
      : kernel_(kernel),
        code_(kernel.code),
        shape_(kernel.result.shape),
        variables_(std::move(variables)),
        formula_(std::move(formula)),
        reduced_(std::move(reduced)),
        team_size_(Team::size_for(kernel.target, product(shape_), reduced_.size())) {}

  /// Teams make up for having few results, and read terms that lie side by side in one go.
  Expr is_worthwhile() const {
    const Expr has_few_results = product(shape_) < many_results * kernel_.target.multiprocessors;
    return loop::simplify(reduced_.size() > few_terms && (has_few_results || reduced_.is_read_along(formula_.term)));
  }

  void write() {
    const int64_t teams = kernel_.target.multiprocessors * busy_threads / team_size_;
    const Dim idle_teams = loop::floor_div(teams, loop::max(product(shape_), 1));
    const Dim parts = loop::simplify(loop::min(idle_teams, loop::floor_div(reduced_.size(), team_size_ * few_terms)));
    code_.when(loop::simplify(parts > 1), [&] { write_in_parts(loop::max(parts, 0)); }, [&] { write_whole(); });
  }

 private:
  void write_whole() {
    spread_teams(code_, shape_, team_size_, [&](const Index& at, const Team& team) {
      finish(team, at, reduce(team, reduced_.size(), [&](const Expr& k) { return term(at, k); }));
    });
  }

  /// For a few long sums. Several teams take a part of each, and a second launch combines the parts.
  void write_in_parts(const Dim& parts) {
    Shape shape = shape_;
    shape.push_back(parts);
    const Stored partial = kernel_.temporary({formula_.term.dtype(), shape});
    const Expr share = code_.let("share", loop::ceil_div(reduced_.size(), parts));
    spread_teams(code_, partial.shape, team_size_, [&](const Index& at, const Team& team) {
      const Expr first = code_.let("first", at.back() * share);
      const Expr count = code_.let("count", loop::clamp(reduced_.size() - first, 0, share));
      const Expr total = reduce(team, count, [&](const Expr& k) { return term(at, first + k); });
      code_.when(team.is_leader(), [&] { code_.store(partial.buffer(), partial.offset(at), total); });
    });
    spread_teams(code_, shape_, loop::warp_size, [&](const Index& at, const Team& team) {
      const auto part_at = [&](const Expr& part) { return partial.buffer()[flatten(at, shape_) * parts + part]; };
      finish(team, at, reduce(team, parts, part_at));
    });
  }

  Expr term(const Index& at, const Expr& k) const {
    loop::Substitution values = reduced_.at(k);
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      if (!shape_[axis].is(1)) values.emplace_back(variables_[axis], at[axis]);
    }
    return value_at(formula_.term, values);
  }

  Expr reduce(const Team& team, const Dim& count, FunctionRef<Expr(const Expr&)> term_at) const {
    const Expr own = new_total(code_, formula_.combine, formula_.term.dtype());
    team.repeat(count, [&](const Expr& k) { accumulate(code_, formula_.combine, own, term_at(k)); });
    return team.combine(formula_.combine, own);
  }

  void finish(const Team& team, const Index& at, const Expr& total) const {
    code_.when(team.is_leader(), [&] { finish_result(kernel_, at, total); });
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const Shape& shape_;
  const Index variables_;  ///< Those of `formula_`, one for each axis of the result.
  const Formula formula_;
  const JointAxis reduced_;
  const int64_t team_size_;
};

}  // namespace

void write_reduction(KernelWriter& kernel) {
  const Index variables = index_variables(kernel.result.shape);
  const Formula formula = kernel.formula(*kernel.group.anchor, variables);
  const std::optional<JointAxis> reduced = join(formula.axes);
  if (!reduced) return write_with_threads(kernel);
  TeamWriter teams(kernel, variables, formula, *reduced);
  kernel.code.when(teams.is_worthwhile(), [&] { teams.write(); }, [&] { write_with_threads(kernel); });
}

}  // namespace ferrule::cuda
