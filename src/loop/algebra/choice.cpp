#include "loop/algebra/canonical.h"

#include <algorithm>

#include "loop/algebra/prove.h"
#include "loop/arithmetic.h"

namespace ferrule::loop::algebra {
namespace {

using enum Operation;

/// Operands are compared in pairs, so longer lists are left as they are.
constexpr size_t max_operands = 12;

/// Divides out the common factor, rounding the constant down: for integers 2 * n - 3 >= 0 is n - 2 >= 0.
Polynomial::Division reduce(const Polynomial& p) { return p.divided_by(std::max<int64_t>(p.content(), 1)); }

/// `0 operation p`, with the terms on the sides where they are positive.
Expr balance(Operation operation, const Polynomial& p) {
  Polynomial left;
  for (const Term& term : p.terms()) {
    if (term.coefficient < 0) left = left - Polynomial(term);
  }
  Polynomial right = p + left;
  if (left.is(0) || (right.constant() < 0 && !right.is_constant())) {
    left = left - right.constant();
    right = right - right.constant();
  }
  return apply(operation, {left.to_expr(), right.to_expr()});
}

/// p >= 0
Expr inequality(const Polynomial& p) {
  if (is_nonnegative(p)) return true;
  if (is_nonnegative(-p - 1)) return false;
  const Polynomial reduced = reduce(p).quotient;
  return reduced.constant() < 0 ? balance(Less, reduced + 1) : balance(LessEqual, reduced);
}

/// p == 0
Expr equation(const Polynomial& p) {
  if (p.is_constant()) return p.is(0);
  const auto [reduced, rest] = reduce(p.terms()[0].coefficient < 0 ? p : -p);
  if (!rest.is(0) || is_nonnegative(p - 1) || is_nonnegative(-p - 1)) return false;
  if (is_nonnegative(p) && is_nonnegative(-p)) return true;
  return balance(Equal, reduced);
}

/// What a canonical inequality says is not negative.
Polynomial slack(const Expr& inequality) {
  return Polynomial::of(inequality.operand(1)) - Polynomial::of(inequality.operand(0)) -
         (inequality.operation() == Less ? 1 : 0);
}

bool is_inequality(const Expr& x) { return compares_sizes(x) && (x.operation() == Less || x.operation() == LessEqual); }

bool implies(const Expr& a, const Expr& b) {
  const auto is_among = [](const Expr& x, const std::vector<Expr>& parts) {
    return std::ranges::any_of(parts, [&](const Expr& part) { return same(x, part); });
  };
  if (is_among(a, flatten(Or, b)) || is_among(b, flatten(And, a)) || same(a, b)) return true;
  return is_inequality(a) && is_inequality(b) && (slack(b) - slack(a)).bounds().min >= 0;
}

bool is_at_most(const Expr& a, const Expr& b) {
  if (a->bounds.max <= b->bounds.min) return true;
  return is_exact(a) && is_exact(b) && is_nonnegative(Polynomial::of(b) - Polynomial::of(a));
}

/// Joins the operands of two nests in a fixed order, without those that another makes needless.
Expr join(Operation operation, const Expr& a, const Expr& b,
          FunctionRef<bool(const Expr& stronger, const Expr& weaker)> covers) {
  std::vector<Expr> all = flatten(operation, a);
  std::ranges::move(flatten(operation, b), std::back_inserter(all));
  if (all.size() > max_operands) return apply(operation, {a, b});
  // Constants go last, as in min(n, 512).
  std::ranges::sort(all, [](const Expr& x, const Expr& y) {
    return x.constant().has_value() != y.constant().has_value() ? !x.constant() : compare(x, y) < 0;
  });
  std::vector<Expr> kept;
  for (const Expr& next : all) {
    if (std::ranges::any_of(kept, [&](const Expr& earlier) { return covers(earlier, next); })) continue;
    std::erase_if(kept, [&](const Expr& earlier) { return covers(next, earlier); });
    kept.push_back(next);
  }
  Expr result = kept[0];
  for (size_t i = 1; i < kept.size(); ++i) result = apply(operation, {result, kept[i]});
  return result;
}

}  // namespace

bool compares_sizes(const Expr& condition) {
  return is_comparison(condition.operation()) && is_exact(condition.operand(0)) && is_exact(condition.operand(1));
}

std::vector<Expr> flatten(Operation operation, const Expr& expr) {
  std::vector<Expr> operands{expr};
  for (size_t i = 0; i < operands.size() && operands.size() <= max_operands;) {
    const Expr next = operands[i];
    if (next.operation() != operation) {
      ++i;
      continue;
    }
    operands[i] = next.operand(0);
    operands.push_back(next.operand(1));
  }
  return operands;
}

Expr comparison(Operation operation, const Expr& a, const Expr& b) {
  const Polynomial difference = Polynomial::of(b) - Polynomial::of(a) - (operation == Less ? 1 : 0);
  if (!(difference * 2).is_valid()) return apply(operation, {a, b});  // Rearranging needs room.
  if (operation == Less || operation == LessEqual) return inequality(difference);
  return operation == Equal ? equation(difference) : negation(equation(difference));
}

Expr negation(const Expr& condition) {
  if (!compares_sizes(condition)) return !condition;
  const Expr& a = condition.operand(0);
  const Expr& b = condition.operand(1);
  if (condition.operation() == Equal) return a != b;
  if (condition.operation() == NotEqual) return a == b;
  return comparison(condition.operation() == Less ? LessEqual : Less, b, a);
}

Expr connective(Operation operation, const Expr& a, const Expr& b) {
  if (a.constant() || b.constant()) return apply(operation, {a, b});
  // a and not a = False; a or not a = True
  const auto is_settled_by = [&](const Expr& first, const Expr& second) {
    for (const Expr& y : flatten(operation, second)) {
      const Expr opposite = negation(y);
      for (const Expr& x : flatten(operation, first)) {
        if (operation == And ? implies(x, opposite) : implies(opposite, x)) return true;
      }
    }
    return false;
  };
  if (is_settled_by(a, b) || is_settled_by(b, a)) return operation == Or;
  return join(operation, a, b,
              [&](const Expr& x, const Expr& y) { return operation == And ? implies(x, y) : implies(y, x); });
}

Expr extremum(Operation operation, const Expr& a, const Expr& b) {
  return join(operation, a, b,
              [&](const Expr& x, const Expr& y) { return operation == Min ? is_at_most(x, y) : is_at_most(y, x); });
}

Expr as_extremum(const Expr& condition, const Expr& a, const Expr& b) {
  if (!is_inequality(condition)) return {};
  const Polynomial excess = Polynomial::of(a) - Polynomial::of(b);
  const auto decides = [&](const Polynomial& p) {
    const Polynomial gap = p - slack(condition);
    return gap.is(0) || gap.is(1);
  };
  return decides(excess) ? extremum(Max, a, b) : decides(-excess) ? extremum(Min, a, b) : Expr();
}

}  // namespace ferrule::loop::algebra
