#pragma once

#include <map>
#include <string>

#include "graph/type.h"

/// The formulas in which PyTorch writes sizes, and what it assumed about them.
namespace ferrule::aten {

using Symbols = std::map<std::string, Dim>;

/// The names of the symbols in SymPy's `srepr` text.
std::vector<std::string> symbols_in(const std::string& formula);
/// The name, if the text is one symbol and nothing more. Otherwise it is empty.
std::string lone_symbol(const std::string& formula);

// These are undefined for a text that has an unknown function or name in it.

/// From `srepr` text, such as `Mul(Integer(2), Symbol('s0'))`.
Dim evaluate_size(const std::string& formula, const Symbols& symbols);
/// From a Python expression, such as `L['x'].size()[0] % 2 == 0`. The shapes are those of the inputs, by name.
Dim evaluate_guard(const std::string& guard, const std::map<std::string, Shape>& shapes);

}  // namespace ferrule::aten
