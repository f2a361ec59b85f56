#pragma once

#include <string>

#include "base/function_ref.h"
#include "loop/expr.h"

namespace ferrule::loop {

struct Function;

/// In Python syntax, with variables under their own names: "n * 2 + min(m, 4)". A large part that is used twice is
/// written once, as "(_e1 := ...)".
std::string to_string(const Expr& expr);

using VariableNamer = FunctionRef<std::string(const Expr& variable)>;
/// `prefix` goes before the name of each function and type.
std::string to_string(const Expr& expr, VariableNamer name_of_variable, std::string_view prefix = {});

/// The shortest text that reads back as the same number: "3", "True", "0.1", "-inf", "nan".
std::string to_string(Scalar value);
/// A Python string literal. Bytes that are not UTF-8 are written as "\xff".
std::string in_quotes(std::string_view text);
/// Whether Python reserves the word.
bool is_keyword(std::string_view word);

/// In the syntax of the kernel script. Variables get unique names that depend only on their own names and their order,
/// so two functions print alike exactly when they are the same code.
std::string to_string(const Function& function);

}  // namespace ferrule::loop
