#pragma once

#include <vector>

#include "graph/formula.h"
#include "schedule/cpu/vectorise.h"

/// Pieces of reductions that several generators share.
namespace ferrule::cpu {

/// How many sums must be in flight to hide the latency of one step.
inline constexpr int independent_sums = 4;

/// The running totals of reductions that advance in step.
///
/// A float32 sum may lose a rounding with each term, and on flat data all those roundings go the same way. So a long
/// one is summed in blocks, and the blocks are added up by Kahan's method, whose error does not grow with their number.
/// The order depends only on the number of steps.
class Accumulators {
 public:
  /// `terms` is the most that one lane of one of them will be given.
  Accumulators(loop::Builder& code, loop::Operation combine, loop::Type type, int64_t count, const Dim& terms);

  /// Adding a product is one multiply-add.
  void add(int64_t i, const loop::Expr& term);
  /// Must follow each step, in which none of them was given more than `terms` terms.
  void end_step(int64_t terms = 1);
  loop::Expr total(int64_t i) const;

 private:
  void end_block();

  loop::Builder& code_;
  loop::Operation combine_;
  std::vector<loop::Expr> current_;
  // Only for a sum that may be long.
  std::vector<loop::Expr> earlier_blocks_;
  loop::Expr terms_in_block_;
};

/// What one reduction combines its terms with, and in which type.
struct Combiner {
  loop::Operation operation;
  DType dtype;
};

/// Reduces runs of consecutive terms to one number, a vector at a time. Several reductions may share its loops.
class RunReducer {
 public:
  using Term = FunctionRef<loop::Expr(size_t reduction, const Lanes&)>;

  /// For up to `runs` runs of up to `length` terms. `cycles` is the cost of a vector of terms: cheap ones get several
  /// accumulators, so as not to wait on each other.
  RunReducer(loop::Builder& code, std::vector<Combiner> combiners, int lanes, const Dim& runs, const Dim& length,
             int64_t cycles);

  void add_run(const loop::Expr& begin, const loop::Expr& end, Term term);
  loop::Expr total(size_t reduction) const;

 private:
  void add_vector(int chain, const Lanes& vector, Term term);
  void end_step(int64_t terms);

  loop::Builder& code_;
  std::vector<Combiner> combiners_;
  int lanes_;
  int chains_;
  bool has_one_run_;
  std::vector<Accumulators> accumulators_;
};

}  // namespace ferrule::cpu
