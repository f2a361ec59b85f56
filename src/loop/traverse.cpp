#include "loop/traverse.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "loop/arithmetic.h"

namespace ferrule::loop {
namespace {

void visit_once(const Expr& expr, FunctionRef<void(const Expr&)> visitor, std::unordered_set<const ExprNode*>& seen) {
  if (!seen.insert(expr.get()).second) return;
  for (const Expr& operand : expr->operands) visit_once(operand, visitor, seen);
  visitor(expr);
}

Expr transform_once(const Expr& expr, FunctionRef<Expr(const Expr&)> rule,
                    std::unordered_map<const ExprNode*, Expr>& done) {
  if (const auto found = done.find(expr.get()); found != done.end()) return found->second;
  std::vector<Expr> operands;
  operands.reserve(expr->operands.size());
  for (const Expr& operand : expr->operands) operands.push_back(transform_once(operand, rule, done));
  const bool is_unchanged = std::ranges::equal(operands, expr->operands, {}, &Expr::get, &Expr::get);
  Expr result = rule(is_unchanged ? expr : rebuild(expr, std::move(operands)));
  done.emplace(expr.get(), result);
  return result;
}

}  // namespace

void visit(const Expr& root, FunctionRef<void(const Expr&)> visitor) {
  if (!root.defined()) return;
  if (root->operands.empty()) return visitor(root);
  std::unordered_set<const ExprNode*> seen;
  visit_once(root, visitor, seen);
}

Expr transform(const Expr& root, FunctionRef<Expr(const Expr&)> rule) {
  if (!root.defined()) return root;
  if (root->operands.empty()) return rule(root);
  std::unordered_map<const ExprNode*, Expr> done;
  return transform_once(root, rule, done);
}

Expr substitute(const Expr& root, const Substitution& substitution) {
  if (substitution.empty()) return root;
  // Not `transform`, whose rule would see a replacement again wherever folding moves it up.
  std::unordered_map<const ExprNode*, Expr> done;
  for (const auto& [variable, value] : substitution) {
    done.emplace(variable.get(), value->is_literal ? cast(variable.dtype(), value) : value);
  }
  return root.defined() ? transform_once(root, [](const Expr& part) { return part; }, done) : root;
}

std::vector<Expr> variables_in(const Expr& root) {
  std::vector<Expr> variables;
  visit(root, [&](const Expr& part) {
    if (part.operation() == Operation::Variable) variables.push_back(part);
  });
  return variables;
}

bool depends_on(const Expr& root, const Expr& variable) {
  bool found = false;
  visit(root, [&](const Expr& part) { found |= part.get() == variable.get(); });
  return found;
}

bool is_stable(const Expr& expr) {
  bool stable = true;
  if (expr->is_data)
    visit(expr, [&](const Expr& part) { stable &= part.operation() != Operation::Load && !part->is_mutable; });
  return stable;
}

}  // namespace ferrule::loop
