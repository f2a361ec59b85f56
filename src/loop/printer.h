#pragma once

#include <string>

#include "loop/expr.h"

namespace ferrule::loop {

struct Function;

/// In Python syntax, with variables under their own names: "n * 2 + min(m, 4)".
std::string to_string(const Expr& expr);

/// In the syntax of the kernel script. Variables get unique names that depend only on their own names and their order,
/// so two functions print alike exactly when they are the same code.
std::string to_string(const Function& function);

}  // namespace ferrule::loop
