#include "loop/algebra/prove.h"

#include <algorithm>

#include "loop/simplify.h"
#include "loop/traverse.h"

namespace ferrule::loop::algebra {
namespace {

using enum Operation;

/// A choice that must hold on both of its sides goes first, since splitting it loses nothing. Otherwise the last atom
/// does: one that holds another is heavier, and an index comes after its extent, so none that is gone comes back.
const Expr& next_atom(const Polynomial& p) {
  for (const Term& term : p.terms()) {
    const Expr& atom = term.factors.back();
    if (atom.operation() == Select || atom.operation() == (term.coefficient > 0 ? Min : Max)) return atom;
  }
  const Expr* last = &p.terms()[0].factors.back();
  for (const Term& term : p.terms()) {
    if (compare(*last, term.factors.back()) < 0) last = &term.factors.back();
  }
  return *last;
}

/// Whether bounds already tell all that is known: plain variables, each of them used once.
bool is_tight(const Polynomial& p) {
  return std::ranges::all_of(p.terms(), [](const Term& term) {
    const Expr& atom = term.factors[0];
    return term.factors.size() == 1 && atom.operation() == Variable &&
           (!atom->extent.defined() || atom->extent.integer());
  });
}

/// Shows that a polynomial is not negative by replacing one atom after another with its worst case.
class Prover {
 public:
  bool proves(const Polynomial& p) {
    if (!p.is_valid()) return false;
    const Interval bounds = p.bounds();
    if (bounds.min >= 0) return true;
    if (bounds.max < 0 || is_tight(p) || --steps_left_ < 0) return false;

    const Expr& atom = next_atom(p);
    const auto [slope, rest] = p.divided_by(Polynomial(Term{1, {atom}}));
    const Line line{slope, rest};
    if (proves(slope)) return proves_at_least(atom, line);
    if (proves(-slope)) return proves_at_most(atom, line);
    return is_choice(atom) && holds_at_both_sides(atom, line);
  }

 private:
  /// slope * atom + rest
  struct Line {
    const Polynomial& slope;
    const Polynomial& rest;
  };

  static bool is_choice(const Expr& atom) {
    return atom.operation() == Min || atom.operation() == Max || atom.operation() == Select;
  }

  bool holds_at(const Polynomial& value, Line line) { return proves(line.slope * value + line.rest); }
  bool holds_at(const Expr& value, Line line) { return is_exact(value) && holds_at(Polynomial::of(value), line); }

  bool holds_at_both_sides(const Expr& atom, Line line) {
    return holds_at(atom->operands.end()[-2], line) && holds_at(atom->operands.back(), line);
  }

  bool holds_at_either_side(const Expr& atom, Line line) {
    return holds_at(atom.operand(0), line) || holds_at(atom.operand(1), line);
  }

  /// For x // c, which lies between (x - c + 1) / c and x / c. Scaled by c, an integer above -c is not negative.
  bool holds_at_quotient(const Expr& atom, bool at_least, Line line) {
    const int64_t c = atom.operand(1).integer().value_or(0);
    if (c <= 0 || !is_exact(atom.operand(0))) return false;
    const Polynomial scaled = Polynomial::of(atom.operand(0)) - (at_least ? c - 1 : 0);
    return proves(line.slope * scaled + line.rest * c + (c - 1));
  }

  /// The line rises, so the atom's least value decides.
  bool proves_at_least(const Expr& atom, Line line) {
    if (atom.operation() == Max ? holds_at_either_side(atom, line) : is_choice(atom) && holds_at_both_sides(atom, line))
      return true;
    if (atom.operation() == FloorDiv && holds_at_quotient(atom, true, line)) return true;
    return holds_at(Polynomial(atom->bounds.min), line);
  }

  /// The line falls, so the atom's greatest value decides.
  bool proves_at_most(const Expr& atom, Line line) {
    if (atom.operation() == Min ? holds_at_either_side(atom, line) : is_choice(atom) && holds_at_both_sides(atom, line))
      return true;
    if (atom->extent.defined() && is_exact(atom->extent) && holds_at(Polynomial::of(simplify(atom->extent)) - 1, line))
      return true;
    if (atom.operation() == FloorDiv && holds_at_quotient(atom, false, line)) return true;
    if ((atom.operation() == FloorDiv || atom.operation() == FloorMod) && is_exact(atom.operand(1)) &&
        atom.operand(1)->bounds.min >= 0) {
      const Expr& dividend = atom.operand(0);
      const Polynomial divisor = Polynomial::of(atom.operand(1));
      if (atom.operation() == FloorMod && is_positive_around(divisor, Polynomial::of(dividend)) &&
          holds_at(divisor - 1, line))
        return true;
      if (dividend->bounds.min >= 0 && holds_at(dividend, line)) return true;
    }
    return holds_at(Polynomial(atom->bounds.max), line);
  }

  int steps_left_ = 32;
};

}  // namespace

bool is_nonnegative(const Polynomial& p) { return Prover().proves(p); }

bool is_positive_around(const Polynomial& size, const Polynomial& user) {
  const int64_t least = size.bounds().min;
  if (least != 0) return least > 0;
  std::vector<Polynomial> extents;
  for (const Term& term : user.terms()) {
    for (const Expr& factor : term.factors) {
      for (const Expr& variable : variables_in(factor)) {
        if (variable->extent.defined() && is_exact(variable->extent))
          extents.push_back(Polynomial::of(simplify(variable->extent)));
      }
    }
  }
  const auto divides_an_extent = [&](const Polynomial& part) {
    return std::ranges::any_of(extents,
                               [&](const Polynomial& extent) { return extent.divided_by(part).remainder.is(0); });
  };
  if (size.terms().size() != 1 || size.constant() != 0) return divides_an_extent(size);
  return std::ranges::all_of(size.terms()[0].factors, [&](const Expr& factor) {
    return factor->bounds.min > 0 || divides_an_extent(Polynomial(Term{1, {factor}}));
  });
}

}  // namespace ferrule::loop::algebra
