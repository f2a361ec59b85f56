#include "loop/simplify.h"

#include <algorithm>
#include <atomic>
#include <unordered_map>

#include "loop/algebra/canonical.h"
#include "loop/algebra/prove.h"
#include "loop/arithmetic.h"
#include "loop/traverse.h"

namespace ferrule::loop {
namespace {

using enum Operation;
using algebra::is_exact;
using algebra::Polynomial;

/// `expr` as it is wherever a condition holds: its parts are true, and the sides of its equations can be exchanged.
Expr assuming(const Expr& condition, Expr expr) {
  for (const Expr& fact : algebra::flatten(And, condition)) {
    const Expr opposite = algebra::negation(fact);
    const bool is_equation = algebra::compares_sizes(fact) && fact.operation() == Equal;
    expr = transform(expr, [&](const Expr& part) -> Expr {
      if (same(part, fact) || same(part, opposite)) return same(part, fact);
      return is_equation && same(part, fact.operand(0)) ? fact.operand(1) : part;
    });
  }
  return expr;
}

/// Works from the leaves up, so each rule sees operands in canonical form.
class Simplifier {
 public:
  explicit Simplifier(int suppositions = 0) : suppositions_(suppositions) {}

  Expr simplified(const Expr& expr) {
    if (expr->operands.empty()) return simplify(expr);
    const std::atomic_ref is_canonical(expr->is_canonical);
    if (is_canonical.load(std::memory_order_relaxed)) return expr;
    const Expr result = remembered(expr);
    if (!same(result, expr)) return result;
    // Under a supposition fewer rules are tried, so that proves nothing.
    if (suppositions_ == 0) is_canonical.store(true, std::memory_order_relaxed);
    return expr;
  }

 private:
  /// Trying out a condition simplifies both sides again, so it is limited in depth and size.
  static constexpr int max_suppositions = 2;
  static constexpr uint32_t max_supposed_weight = 96;

  Expr remembered(const Expr& expr) {
    if (expr->weight <= 8) return rewrite(expr);
    if (const auto found = done_.find(expr); found != done_.end()) return found->second;
    return done_.emplace(expr, rewrite(expr)).first->second;
  }

  Expr rewrite(const Expr& expr) {
    if (algebra::is_polynomial(expr)) {
      const Polynomial sum = Polynomial::of(expr, [this](const Expr& atom) { return simplified(atom); });
      if (sum.is_valid()) return algebra::rejoin_splits(sum).to_expr();
    }
    std::vector<Expr> operands;
    operands.reserve(expr->operands.size());
    for (const Expr& operand : expr->operands) operands.push_back(simplified(operand));
    if (Expr result = apply_rules(expr.operation(), operands); result.defined()) return result;
    const bool is_unchanged = std::ranges::equal(operands, expr->operands, {}, &Expr::get, &Expr::get);
    return is_unchanged ? expr : rebuild(expr, std::move(operands));
  }

  /// Undefined when no rule applies.
  Expr apply_rules(Operation operation, const std::vector<Expr>& operands) const {
    const Expr& a = operands.front();
    const Expr& b = operands.back();
    if (operation == Select) return a.lanes() == 1 ? choose(a, operands[1], b) : Expr();
    if (a.type() == DType::Bool) {
      if (operation == Not) return algebra::negation(a);
      return operation == And || operation == Or ? algebra::connective(operation, a, b) : Expr();
    }
    if (!is_exact(a) || !is_exact(b)) return {};
    if (is_comparison(operation)) return algebra::comparison(operation, a, b);
    if (operation == Min || operation == Max) return algebra::extremum(operation, a, b);
    if (operation == Abs) return algebra::is_nonnegative(Polynomial::of(a)) ? a : Expr();
    if (operation >= FloorDiv && operation <= TruncMod) return divide(operation, Polynomial::of(a), Polynomial::of(b));
    return {};
  }

  static Expr divide(Operation operation, const Polynomial& x, const Polynomial& d) {
    const bool truncates = operation == TruncDiv || operation == TruncMod;
    if (truncates && !(algebra::is_nonnegative(x) && algebra::is_nonnegative(d))) return {};
    const Polynomial result =
        operation == FloorDiv || operation == TruncDiv ? algebra::quotient(x, d) : algebra::remainder(x, d);
    return result.is_valid() ? result.to_expr() : Expr();
  }

  Expr choose(const Expr& condition, const Expr& a, const Expr& b) const {
    // Both sides are evaluated, so a side that reads memory must not be rewritten as if the condition held.
    if (condition.constant() || a.type() != DType::I64 || a->is_data || b->is_data) return {};
    if (condition.operation() == Not || (condition.operation() == NotEqual && algebra::compares_sizes(condition))) {
      const Expr opposite = algebra::negation(condition);
      const Expr swapped = choose(opposite, b, a);
      return swapped.defined() ? swapped : select(opposite, b, a);
    }
    if (Expr extremum = algebra::as_extremum(condition, a, b); extremum.defined()) return extremum;
    if (suppositions_ >= max_suppositions || std::max({condition->weight, a->weight, b->weight}) > max_supposed_weight)
      return {};
    // select(c, a, b) = b, when a == b wherever c holds
    const Expr opposite = algebra::negation(condition);
    if (agree_when(condition, a, b)) return b;
    if (agree_when(opposite, a, b)) return a;
    // select(c, select(c, a, x), select(c, y, b)) = select(c, a, b)
    const auto taken = [&](const Expr& side, size_t i) {
      return side.operation() == Select && same(side.operand(0), condition) ? side.operand(i) : side;
    };
    return select(condition, taken(a, 1), taken(b, 2));
  }

  bool agree_when(const Expr& condition, const Expr& a, const Expr& b) const {
    const Expr equal = make_node(Equal, DType::Bool, {a, b});
    return std::ranges::all_of(algebra::flatten(Or, condition), [&](const Expr& possibility) {
      return Simplifier(suppositions_ + 1).simplified(assuming(possibility, equal)).is(1);
    });
  }

  int suppositions_;
  std::unordered_map<Expr, Expr, ExprHash, ExprSame> done_;
};

}  // namespace

Expr simplify(const Expr& expr) {
  if (!expr.defined()) return expr;
  if (!expr->operands.empty()) return Simplifier().simplified(expr);
  const Interval bounds = expr->bounds;
  const bool is_int64 = expr->is_literal || (expr.operation() == Variable && expr.type() == DType::I64);
  return is_int64 && bounds.min == bounds.max ? integer_constant(DType::I64, bounds.min) : expr;
}

bool can_prove(const Expr& condition) { return simplify(condition).is(1); }

std::optional<Expr> divide_exactly(const Expr& dividend, const Expr& divisor) {
  const Polynomial by = Polynomial::of(simplify(divisor));
  const auto [quotient, remainder] = Polynomial::of(simplify(dividend)).divided_by(by);
  if (by.is(0) || !remainder.is(0)) return std::nullopt;
  return quotient.to_expr();
}

int64_t estimate(const Expr& expr) {
  const Expr typical = transform(expr, [](const Expr& part) {
    if (part.operation() == Load) return integer_constant(part.type(), 1);
    if (part.operation() != Variable) return part;
    return integer_constant(part.type(), part->extent.defined() ? estimate(part->extent) / 2 : part->typical);
  });
  return typical.constant().value_or(Scalar()).integer();
}

}  // namespace ferrule::loop
