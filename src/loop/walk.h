#pragma once

#include "base/function_ref.h"
#include "loop/stmt.h"

namespace ferrule::loop {

/// Undefined if the statement defines none.
Expr variable_defined_by(const Stmt& stmt);
/// The blocks directly inside a loop or a branch.
std::vector<Block*> bodies_of(Stmt& stmt);

/// In order, nested statements included.
void for_each_statement(const Block& block, FunctionRef<void(const Stmt&)> visitor);
bool has_statement(const Block& block, FunctionRef<bool(const Stmt&)> is_wanted);
template <typename... Kinds>
bool has_statement(const Block& block) {
  return has_statement(block, [](const Stmt& stmt) { return (std::holds_alternative<Kinds>(stmt) || ...); });
}

/// Each distinct expression node that the statements read, once.
void for_each_node(const Block& block, FunctionRef<void(const Expr&)> visitor);

/// The variables that a block uses and does not define, in order of first use.
std::vector<Expr> free_variables(const Block& block);

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace ferrule::loop
