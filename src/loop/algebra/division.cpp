#include "loop/algebra/canonical.h"

#include <algorithm>
#include <numeric>

#include "loop/algebra/prove.h"
#include "loop/arithmetic.h"
#include "loop/bounds.h"

// x, y and r stand for any polynomials, and c, d and g for divisors. Division by zero gives 0, so a rule that needs a
// positive divisor says so: a size may be zero.
namespace ferrule::loop::algebra {
namespace {

using enum Operation;

/// Merging divisions scales the dividend, which must not overflow.
constexpr int64_t max_merged_divisor = 1 << 20;

Polynomial irreducible(Operation operation, const Polynomial& x, const Polynomial& d) {
  if (!x.is_valid() || !d.is_valid()) return x + d;
  return Polynomial::of(apply(operation, {x.to_expr(), d.to_expr()}));
}

bool is_division(const Expr& atom, Operation operation) {
  return atom.operation() == operation && is_exact(atom.operand(0)) && is_exact(atom.operand(1)) &&
         atom.operand(1)->bounds.min >= 0;
}

bool is_lone(const Term& term, Operation operation) {
  return term.factors.size() == 1 && is_division(term.factors[0], operation);
}

/// x // d, if it is the same for every value of x.
std::optional<int64_t> fixed_quotient(const Polynomial& x, const Polynomial& d) {
  const Interval bounds = x.bounds();
  if (d.is_constant() && contains({-max_size, max_size}, bounds)) {
    const int64_t least = floor_quotient(bounds.min, d.constant());
    if (least == floor_quotient(bounds.max, d.constant())) return least;
  }
  return is_below(x, d) ? std::optional<int64_t>(0) : std::nullopt;
}

/// x = high * unit + low with 0 <= low < unit, and d = count * unit.
struct Digits {
  Polynomial high;
  Polynomial low;
  Polynomial unit;
  Polynomial count;
};

std::optional<Digits> split_at_common_factor(const Polynomial& x, const Polynomial& d) {
  if (!d.is_constant() && (d.terms().size() > 1 || d.constant() != 0)) return std::nullopt;
  const Term divisor = d.is_constant() ? Term{d.constant()} : d.terms()[0];
  for (const Term& term : x.terms()) {
    Term common{std::gcd(term.coefficient, divisor.coefficient)};
    std::ranges::set_intersection(term.factors, divisor.factors, std::back_inserter(common.factors),
                                  [](const Expr& a, const Expr& b) { return compare(a, b) < 0; });
    const Polynomial unit(std::move(common));
    if (unit.is(1) || (unit - d).is(0)) continue;
    auto [high, low] = x.divided_by(unit);
    if (is_below(low, unit)) return Digits{std::move(high), std::move(low), unit, d.divided_by(unit).quotient};
  }
  return std::nullopt;
}

/// (y // c + r) // d = (y + r * c) // (c * d)
std::optional<Polynomial> merge_divisions(const Polynomial& x, const Polynomial& d) {
  for (const Term& term : x.terms()) {
    if (term.coefficient != 1 || !is_lone(term, FloorDiv)) continue;
    const Polynomial y = Polynomial::of(term.factors[0].operand(0));
    const Polynomial c = Polynomial::of(term.factors[0].operand(1));
    const Polynomial r = x - Polynomial(term);
    const Polynomial both = c * d;
    if (both.is_constant() ? both.constant() <= max_merged_divisor : r.is(0) && !term.factors[0]->is_data)
      return quotient(y + r * c, both);
  }
  return std::nullopt;
}

/// (k * (y % c) + r) % d = (k * y + r) % d, when d divides k * c and c > 0
std::optional<Polynomial> drop_inner_remainder(const Polynomial& x, const Polynomial& d) {
  for (const Term& term : x.terms()) {
    if (!is_lone(term, FloorMod) || std::abs(term.coefficient) > max_merged_divisor) continue;
    const Polynomial y = Polynomial::of(term.factors[0].operand(0));
    const Polynomial c = Polynomial::of(term.factors[0].operand(1));
    if ((c * term.coefficient).divided_by(d).remainder.is(0) && is_positive_around(c, y)) {
      return remainder(x - Polynomial(term) + y * term.coefficient, d);
    }
  }
  return std::nullopt;
}

/// Long division by a sum can leave more behind than it takes away.
Polynomial::Division take_multiples(const Polynomial& x, const Polynomial& d) {
  Polynomial::Division parts = x.divided_by(d);
  return parts.remainder.weight() <= x.weight() ? parts : Polynomial::Division{0, x};
}

bool is_usable_divisor(const Polynomial& d) { return !d.is(0) && d.bounds().min >= 0; }

/// Writes one x % d in a sum as x - (x // d) * d, if that cancels an x // d.
std::optional<Polynomial> rejoin_one(const Polynomial& sum) {
  for (const Term& term : sum.terms()) {
    for (const Expr& atom : term.factors) {
      if (!is_division(atom, FloorMod)) continue;
      const Polynomial x = Polynomial::of(atom.operand(0));
      const Polynomial d = Polynomial::of(atom.operand(1));
      if (!is_positive_around(d, x)) continue;
      const Polynomial scale = Polynomial(term).divided_by(Polynomial(Term{1, {atom}})).quotient;
      const Polynomial multiples = scale * quotient(x, d) * d;
      if ((sum - multiples).terms().size() >= sum.terms().size()) continue;
      Polynomial joined = sum - Polynomial(term) - multiples + scale * x;
      if (joined.is_valid() && joined.weight() < sum.weight()) return joined;
    }
  }
  return std::nullopt;
}

}  // namespace

Polynomial quotient(const Polynomial& x, const Polynomial& d) {
  if (!x.is_valid() || !is_usable_divisor(d)) return irreducible(FloorDiv, x, d);
  // (q * d + r) // d = q + r // d, when d > 0
  const auto [q, r] = take_multiples(x, d);
  if (const auto k = fixed_quotient(r, d)) return q + *k;
  if (!q.is(0)) return is_positive_around(d, x) ? q + (r.is(0) ? r : quotient(r, d)) : irreducible(FloorDiv, x, d);
  // (y * g + r) // (c * g) = y // c, when 0 <= r < g
  if (const auto digits = split_at_common_factor(x, d)) return quotient(digits->high, digits->count);
  if (const auto merged = merge_divisions(x, d)) return *merged;
  return irreducible(FloorDiv, x, d);
}

Polynomial remainder(const Polynomial& x, const Polynomial& d) {
  if (!x.is_valid() || !is_usable_divisor(d)) return irreducible(FloorMod, x, d);
  // (q * d + r) % d = r % d
  const Polynomial r = take_multiples(x, d).remainder;
  if (r.is(0)) return 0;
  if (const auto k = fixed_quotient(r, d)) return r - d * *k;
  // (y * g + r) % (c * g) = (y % c) * g + r, when 0 <= r < g and c > 0
  if (const auto digits = split_at_common_factor(r, d); digits && is_positive_around(digits->count, x)) {
    return remainder(digits->high, digits->count) * digits->unit + digits->low;
  }
  if (const auto flatter = drop_inner_remainder(r, d)) return *flatter;
  return irreducible(FloorMod, r, d);
}

Polynomial rejoin_splits(Polynomial sum) {
  const auto has_quotient = [](const Term& term) {
    return std::ranges::any_of(term.factors, [](const Expr& atom) { return atom.operation() == FloorDiv; });
  };
  while (std::ranges::any_of(sum.terms(), has_quotient)) {
    std::optional<Polynomial> joined = rejoin_one(sum);
    if (!joined) break;
    sum = std::move(*joined);
  }
  return sum;
}

}  // namespace ferrule::loop::algebra
