// Any reduction, from its formula alone: sums over axes, pooling, depthwise convolution, and products with a vector.

#include "loop/gpu.h"
#include "loop/simplify.h"
#include "schedule/cuda/generators.h"
#include "schedule/cuda/sums.h"
#include "schedule/kernel/indices.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;

/// A thread is through this many terms before a team would have combined its own.
constexpr int64_t few_terms = 32;
/// A member takes at least this many before a sum is worth a second launch.
constexpr int64_t many_terms = 12;
/// Results for each multiprocessor that keep it busy with a thread each.
constexpr int64_t many_results = 256;
/// With a vector each, this many threads read a whole cache line.
constexpr int64_t teams_side_by_side = 8;

class ReductionWriter {
 public:
  explicit ReductionWriter(KernelWriter& kernel)
      : kernel_(kernel),
        code_(kernel.code),
        shape_(kernel.result.shape),
        variables_(index_variables(shape_)),
        formula_(kernel.formula(*kernel.stage.anchor, variables_)),
        reduced_(formula_),
        terms_(reduced_.axis.size()),
        reads_along_terms_(product(shape_).is(1) || (reduced_.axis.is_read_along(reduced_.term) && !has_wide_rows())),
        team_lanes_(reads_along_terms_ ? Lanes() : Lanes::dividing(shape_.back())) {}

  void write() {
    // Teams make up for having few results, and read terms that lie side by side in one go.
    const Expr has_few_results = product(shape_) < many_results * kernel_.target.multiprocessors;
    code_.when(
        loop::simplify(terms_ > few_terms && (has_few_results || reads_along_terms_)), [&] { write_with_teams(); },
        [&] { write_with_threads(); });
  }

 private:
  /// Whether something that the terms load lies along many results, as the matrix does that a vector is multiplied by.
  bool has_wide_rows() const {
    return loop::estimate(shape_.back()) >= loop::warp_size && reads_along(reduced_.term, variables_.back());
  }

  void write_with_threads() {
    const Lanes lanes = lanes_for(kernel_.target, shape_);
    spread(code_, shape_, lanes, [&](const Index& at) {
      finish(lanes, at, reduce(code_, formula_.combine, lanes, terms_, [&](const Expr& k) { return term(at, k); }));
    });
  }

  void write_with_teams() {
    const Dim positions = product(team_lanes_.vectors_in(shape_));
    const Dim turns = reads_along_terms_ ? Lanes::dividing(terms_).vectors_in(terms_) : terms_;
    const TeamLayout layout =
        TeamLayout::best_for(kernel_.target, positions, turns, reads_along_terms_ ? 1 : teams_side_by_side);
    const int64_t teams = kernel_.target.multiprocessors * busy_threads / layout.size;
    const Dim idle_teams = loop::floor_div(teams, loop::max(positions, layout.stride));
    const Dim parts = loop::simplify(loop::min(idle_teams, loop::floor_div(turns, layout.size * many_terms)));
    code_.when(
        loop::simplify(parts > 1), [&] { write_in_parts(layout, loop::max(parts, 0)); }, [&] { write_whole(layout); });
  }

  void write_whole(TeamLayout layout) {
    spread_teams(code_, team_lanes_.vectors_in(shape_), layout, [&](const Index& vector, const Team& team) {
      const Index at = team_lanes_.position(vector);
      const std::vector<Expr> totals = reduce_range(team, at, int64_t{0}, terms_);
      code_.when(team.is_leader(), [&] { finish(team_lanes_, at, totals); });
    });
  }

  /// For a few long sums. Several teams take a part of each, and a second launch combines the parts.
  void write_in_parts(TeamLayout layout, const Dim& parts) {
    const Stored partial = kernel_.temporary({formula_.term.dtype(), {parts, product(shape_)}});
    // Each part starts at a whole vector.
    const Lanes lanes = Lanes::dividing(terms_);
    const Dim vectors = lanes.vectors_in(terms_);
    const Expr share = code_.let("share", loop::ceil_div(vectors, parts));
    Shape tasks = team_lanes_.vectors_in(shape_);
    tasks.insert(tasks.begin(), partial.shape[0]);
    spread_teams(code_, tasks, layout, [&](const Index& task, const Team& team) {
      const Index at = team_lanes_.position(Index(task.begin() + 1, task.end()));
      const Expr first = code_.let("first", task[0] * share);
      const Expr count = code_.let("count", loop::clamp(vectors - first, 0, share));
      const std::vector<Expr> totals = reduce_range(team, at, first * lanes.count(), count * lanes.count());
      code_.when(team.is_leader(), [&] {
        team_lanes_.store(code_, partial.buffer(), partial.offset({task[0], flatten(at, shape_)}), totals);
      });
    });
    spread_teams(code_, shape_, {loop::warp_size}, [&](const Index& at, const Team& team) {
      const auto part_at = [&](const Expr& part) { return partial({part, flatten(at, shape_)}); };
      const std::vector<Expr> total = reduce(code_, formula_.combine, Lanes(), parts, team, part_at);
      code_.when(team.is_leader(), [&] { finish(Lanes(), at, total); });
    });
  }

  std::vector<Expr> reduce_range(const Team& team, const Index& at, const Expr& first, const Dim& count) const {
    const auto term_at = [&](const Expr& k) { return term(at, first + k); };
    if (reads_along_terms_) return {reduce_along(code_, formula_.combine, count, team, term_at)};
    return reduce(code_, formula_.combine, team_lanes_, count, team, term_at);
  }

  Expr term(const Index& at, const Expr& k) const {
    loop::Substitution values = reduced_.axis.at(k);
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      if (!shape_[axis].is(1)) values.emplace_back(variables_[axis], at[axis]);
    }
    return value_at(reduced_.term, values);
  }

  void finish(const Lanes& lanes, const Index& at, std::span<const Expr> totals) const {
    store_result(kernel_, lanes, at, epilogue(kernel_, lanes, at, totals));
  }

  KernelWriter& kernel_;
  loop::Builder& code_;
  const Shape& shape_;
  const Index variables_;  ///< Those of `formula_`, one for each axis of the result.
  const Formula formula_;
  const JointReduction reduced_;
  const Dim terms_;
  /// Otherwise it is the results that a warp reads along, so teams stand side by side and take a vector of them each.
  const bool reads_along_terms_;
  const Lanes team_lanes_;
};

}  // namespace

void write_reduction(KernelWriter& kernel) { ReductionWriter(kernel).write(); }

}  // namespace ferrule::cuda
