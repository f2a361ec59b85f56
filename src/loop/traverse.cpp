#include "loop/traverse.h"

#include <algorithm>
#include <array>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

#include "loop/arithmetic.h"

namespace ferrule::loop {
namespace {

/// A tree this small is walked whole in less time than it takes to remember which parts are shared.
constexpr uint32_t small_weight = 64;

/// Memory for the table of one walk, which seldom needs more than this much of the stack.
struct Arena {  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::array<std::byte, 2048> start;
  std::pmr::monotonic_buffer_resource memory{start.data(), start.size()};
};

void visit_once(const Expr& expr, FunctionRef<void(const Expr&)> visitor,
                std::pmr::unordered_set<const ExprNode*>& seen) {
  if (!seen.insert(expr.get()).second) return;
  for (const Expr& operand : expr->operands) visit_once(operand, visitor, seen);
  visitor(expr);
}

Expr transform_once(const Expr& expr, FunctionRef<Expr(const Expr&)> rule,
                    std::pmr::unordered_map<const ExprNode*, Expr>& done) {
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
  Arena arena;
  std::pmr::unordered_set<const ExprNode*> seen(&arena.memory);
  visit_once(root, visitor, seen);
}

Expr transform(const Expr& root, FunctionRef<Expr(const Expr&)> rule) {
  if (!root.defined()) return root;
  if (root->operands.empty()) return rule(root);
  Arena arena;
  std::pmr::unordered_map<const ExprNode*, Expr> done(&arena.memory);
  return transform_once(root, rule, done);
}

Expr substitute(const Expr& root, const Substitution& substitution) {
  if (substitution.empty()) return root;
  // Not `transform`, whose rule would see a replacement again wherever folding moves it up.
  Arena arena;
  std::pmr::unordered_map<const ExprNode*, Expr> done(&arena.memory);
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
  if (root.defined() && root->weight <= small_weight) {
    return root.get() == variable.get() ||
           std::ranges::any_of(root->operands, [&](const Expr& operand) { return depends_on(operand, variable); });
  }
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
