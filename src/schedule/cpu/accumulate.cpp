#include "schedule/cpu/accumulate.h"

#include "loop/simplify.h"

namespace ferrule::cpu {

using loop::Expr;
using loop::Operation;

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

Expr new_accumulator(loop::Builder& code, Operation combine, DType dtype, int lanes) {
  return code.local("total", loop::splat(identity_element(combine, dtype), lanes));
}

void accumulate(loop::Builder& code, Operation combine, const Expr& accumulator, const Expr& term) {
  const bool is_product = combine == Operation::Add && term.operation() == Operation::Mul && is_float(term.dtype());
  code.assign(accumulator, is_product ? loop::multiply_add(term.operand(0), term.operand(1), accumulator)
                                      : loop::apply(combine, {accumulator, term}));
}

void accumulate_along(loop::Builder& code, Operation combine, const Expr& total, const Expr& begin, const Expr& end,
                      int64_t cycles, FunctionRef<Expr(const Lanes&)> term) {
  const DType dtype = total.dtype();
  const int lanes = total.lanes();
  const Expr length = loop::simplify(loop::max(end - begin, 0));
  const int chains =
      cycles <= independent_sums && loop::estimate(length) >= 2 * independent_sums * lanes ? independent_sums : 1;
  std::vector<Expr> totals(chains, total);
  for (int i = 1; i < chains; ++i) totals[i] = new_accumulator(code, combine, dtype, lanes);

  Expr rest = begin;
  if (chains > 1) {
    rest = code.let("rest", loop::simplify(begin + length - length % (chains * lanes)));
    code.range("column", begin, rest, chains * lanes, [&](const Expr& first) {
      for (int i = 0; i < chains; ++i) accumulate(code, combine, totals[i], term({first + i * lanes, lanes}));
    });
    const auto pair = [&](const Expr& a, const Expr& b) { return loop::apply(combine, {a, b}); };
    code.assign(totals[0], pair(pair(totals[0], totals[1]), pair(totals[2], totals[3])));
  }
  for_each_vector(code, rest, begin + length, lanes, [&](const Lanes& vector) {
    const Expr value = term(vector);
    accumulate(code, combine, totals[0],
               vector.mask.defined() ? loop::select(vector.mask, value, identity_element(combine, dtype)) : value);
  });
}

}  // namespace ferrule::cpu
