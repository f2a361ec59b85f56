#pragma once

#include <vector>

#include "loop/stmt.h"

namespace ferrule::codegen {

/// A value that a generated function is given.
struct Parameter {
  loop::Expr variable;
  /// Of a pointer: the function reaches what it points to through nothing else.
  bool is_exclusive;
};

/// The variables that the body of a loop in `function` takes from outside the loop.
std::vector<Parameter> captures_of(const loop::For& loop, const loop::Function& function);

}  // namespace ferrule::codegen
