#include "loop/walk.h"

#include <unordered_set>

namespace ferrule::loop {
namespace {

std::vector<Expr> expressions_read_by(const Stmt& stmt) {
  using List = std::vector<Expr>;
  return stmt.visit(Overloaded{
      [](const Let& let) { return List{let.value}; },
      [](const Assign& assign) { return List{assign.value}; },
      [](const Store& store) { return List{store.pointer, store.index, store.value, store.mask}; },
      [](const Allocate&) { return List{}; },
      [](const Prefetch& prefetch) { return List{prefetch.pointer}; },
      [](const Barrier&) { return List{}; },
      [](const WarpShuffle& shuffle) { return List{shuffle.value, shuffle.lane}; },
      [](const For& loop) { return List{loop.begin, loop.end}; },
      [](const While& loop) { return List{loop.condition}; },
      [](const If& branch) { return List{branch.condition}; },
      [](const Check& check) {
        List all = check.values;
        all.push_back(check.condition);
        return all;
      },
      [](const Call& call) { return call.arguments; },
      [](const CallService& call) { return call.arguments; },
  });
}

}  // namespace

void for_each_statement(const Block& block, FunctionRef<void(const Stmt&)> visitor) {
  for (const Stmt& stmt : block) {
    visitor(stmt);
    if (const auto* loop = std::get_if<For>(&stmt)) for_each_statement(loop->body, visitor);
    if (const auto* loop = std::get_if<While>(&stmt)) for_each_statement(loop->body, visitor);
    if (const auto* branch = std::get_if<If>(&stmt)) {
      for_each_statement(branch->then_body, visitor);
      for_each_statement(branch->else_body, visitor);
    }
  }
}

void for_each_node(const Block& block, FunctionRef<void(const Expr&)> visitor) {
  std::unordered_set<const ExprNode*> seen;
  for_each_statement(block, [&](const Stmt& stmt) {
    std::vector<Expr> pending = expressions_read_by(stmt);
    while (!pending.empty()) {
      const Expr node = std::move(pending.back());
      pending.pop_back();
      if (!node.defined() || !seen.insert(node.get()).second) continue;
      visitor(node);
      pending.insert(pending.end(), node->operands.begin(), node->operands.end());
    }
  });
}

}  // namespace ferrule::loop
