#pragma once

#include <optional>

#include "loop/arithmetic.h"
#include "script/syntax.h"

/// The script's numbers, types, operators and maths functions. The typing rules are those of loop/typing.h.
namespace ferrule::script {

inline constexpr int max_lanes = 256;

/// A literal, except that what only uint64 holds has that type if `may_be_unsigned`.
loop::Expr read_number(const Syntax& syntax, bool may_be_unsigned = false);
/// "float32", "int8x16"
std::optional<loop::Type> type_named(std::string_view name);

/// The operation behind a symbol such as "+" or "not", and whether it takes the operands the other way round.
std::pair<loop::Operation, bool> operation_of(std::string_view symbol, size_t arity);
loop::Expr apply_operator(std::string_view symbol, std::vector<loop::Expr> operands);

/// The functions that take and give only numbers.
std::vector<std::string> function_names();
/// No expression if there is no such function.
loop::Expr apply_function(std::string_view name, std::vector<loop::Expr> operands);

}  // namespace ferrule::script
