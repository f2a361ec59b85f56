#pragma once

#include <utility>
#include <vector>

#include "base/function_ref.h"
#include "loop/expr.h"

namespace ferrule::loop {

/// Calls `visitor` once for each distinct node, operands first.
void visit(const Expr& root, FunctionRef<void(const Expr&)> visitor);

/// Rebuilds an expression from the leaves up. `rule` sees each node with its operands already transformed, and returns
/// the node or its replacement. Shared nodes stay shared.
Expr transform(const Expr& root, FunctionRef<Expr(const Expr&)> rule);

/// Pairs of a variable and what replaces it.
using Substitution = std::vector<std::pair<Expr, Expr>>;
Expr substitute(const Expr& root, const Substitution& substitution);

/// In order of first use.
std::vector<Expr> variables_in(const Expr& root);
bool depends_on(const Expr& root, const Expr& variable);
/// Whether an expression has the same value wherever it is in scope.
bool is_stable(const Expr& expr);

}  // namespace ferrule::loop
