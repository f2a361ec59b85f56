#include "schedule/cpu/accumulate.h"

#include <limits>
#include <utility>

#include "loop/simplify.h"
#include "ops/reduction.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using loop::Operation;

// A block may overrun this by one step.
constexpr int64_t block_terms = 64;

Expr across_lanes(Operation combine, const Expr& vector) {
  if (vector.lanes() == 1) return vector;
  if (combine == Operation::Add) return loop::combine_lanes(Operation::SumLanes, vector);
  if (combine == Operation::Min) return loop::combine_lanes(Operation::MinLanes, vector);
  if (combine == Operation::Max) return loop::combine_lanes(Operation::MaxLanes, vector);
  Expr total = loop::shuffle({vector}, {0});
  for (int lane = 1; lane < vector.lanes(); ++lane)
    total = loop::apply(combine, {total, loop::shuffle({vector}, {lane})});
  return total;
}

/// What the lanes past the end of a run add. For a sum of floats it is -0, because LLVM takes a lane that divides one
/// known +0 by another for +0, and would then drop the selection that keeps this NaN out.
Expr filler_for(const Combiner& combiner) {
  const bool is_float_sum = combiner.operation == Operation::Add && is_float(combiner.dtype);
  return is_float_sum ? Scalar::of_real(combiner.dtype, -0.0) : identity_element(combiner.operation, combiner.dtype);
}

int chains_for(const Dim& length, int lanes, int64_t cycles) {
  return cycles <= independent_sums && loop::estimate(length) >= 2 * independent_sums * lanes ? independent_sums : 1;
}

}  // namespace

Accumulators::Accumulators(loop::Builder& code, Operation combine, loop::Type type, int64_t count, const Dim& terms)
    : code_(code), combine_(combine), current_(count) {
  const Expr identity = loop::splat(identity_element(combine, type.dtype), type.lanes);
  for (Expr& total : current_) total = code.local("total", identity);
  const bool may_drift = combine == Operation::Add && type.dtype == DType::F32;
  if (!may_drift || loop::simplify(terms)->bounds.max <= ops::most_plain_float32_terms) return;
  earlier_blocks_.resize(count);
  for (Expr& total : earlier_blocks_) total = code.local("earlier_blocks", identity);
  terms_in_block_ = code.local("terms_in_block", int64_t{0});
}

void Accumulators::add(int64_t i, const Expr& term) {
  const bool is_product = combine_ == Operation::Add && term.operation() == Operation::Mul && is_float(term.dtype());
  code_.assign(current_[i], is_product ? loop::multiply_add(term.operand(0), term.operand(1), current_[i])
                                       : loop::apply(combine_, {current_[i], term}));
}

void Accumulators::end_step(int64_t terms) {
  if (earlier_blocks_.empty()) return;
  code_.assign(terms_in_block_, terms_in_block_ + terms);
  code_.when(terms_in_block_ >= block_terms, [&] { end_block(); });
}

void Accumulators::end_block() {
  for (size_t i = 0; i < current_.size(); ++i) {
    const Expr sum = code_.let("sum", earlier_blocks_[i] + current_[i]);
    // The next block starts from what this addition rounded away. For an infinite sum that would be NaN.
    const Expr lost = current_[i] - (sum - earlier_blocks_[i]);
    code_.assign(current_[i], loop::select(loop::abs(sum) < std::numeric_limits<double>::infinity(), lost, 0.0));
    code_.assign(earlier_blocks_[i], sum);
  }
  code_.assign(terms_in_block_, int64_t{0});
}

Expr Accumulators::total(int64_t i) const {
  return earlier_blocks_.empty() ? current_[i] : earlier_blocks_[i] + current_[i];
}

RunReducer::RunReducer(loop::Builder& code, std::vector<Combiner> combiners, int lanes, const Dim& runs,
                       const Dim& length, int64_t cycles)
    : code_(code),
      combiners_(std::move(combiners)),
      lanes_(lanes),
      chains_(chains_for(length, lanes, cycles)),
      has_one_run_(runs.is(1)) {
  // The first chain also takes the vectors that are left over at the end of each run.
  const Dim terms = runs * (loop::floor_div(length, chains_ * lanes) + chains_);
  for (const auto& [operation, dtype] : combiners_)
    accumulators_.emplace_back(code, operation, loop::Type(dtype, lanes), chains_, terms);
}

void RunReducer::add_run(const Expr& begin, const Expr& end, Term term) {
  const Expr length = loop::simplify(loop::max(end - begin, 0));
  const Expr left_over = loop::simplify(length % (chains_ * lanes_));
  const Expr rest = code_.let("rest", loop::simplify(begin + length - left_over));
  code_.range("column", begin, rest, chains_ * lanes_, [&](const Expr& first) {
    for (int chain = 0; chain < chains_; ++chain) add_vector(chain, {first + chain * lanes_, lanes_}, term);
    end_step(1);
  });
  code_.when(left_over != 0, [&] {
    if (chains_ == 1) {
      add_vector(0, Lanes::before(rest, lanes_, rest + left_over), term);
    } else {
      for_each_vector(code_, rest, rest + left_over, lanes_, [&](const Lanes& vector) { add_vector(0, vector, term); });
    }
    if (!has_one_run_) end_step(chains_);
  });
}

void RunReducer::add_vector(int chain, const Lanes& vector, Term term) {
  for (size_t i = 0; i < combiners_.size(); ++i) {
    const Expr value = term(i, vector);
    accumulators_[i].add(chain,
                         vector.mask.defined() ? loop::select(vector.mask, value, filler_for(combiners_[i])) : value);
  }
}

void RunReducer::end_step(int64_t terms) {
  for (Accumulators& chains : accumulators_) chains.end_step(terms);
}

Expr RunReducer::total(size_t reduction) const {
  const Operation combine = combiners_[reduction].operation;
  const Accumulators& chains = accumulators_[reduction];
  const auto pair = [&](int first) { return loop::apply(combine, {chains.total(first), chains.total(first + 1)}); };
  return across_lanes(combine, chains_ == 1 ? chains.total(0) : loop::apply(combine, {pair(0), pair(2)}));
}

}  // namespace ferrule::cpu
