#pragma once

#include "base/function_ref.h"
#include "loop/stmt.h"

namespace ferrule::loop {

/// In order, nested statements included.
void for_each_statement(const Block& block, FunctionRef<void(const Stmt&)> visitor);
/// Each distinct expression node that the statements read, once.
void for_each_node(const Block& block, FunctionRef<void(const Expr&)> visitor);

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace ferrule::loop
