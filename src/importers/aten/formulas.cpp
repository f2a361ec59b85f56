#include "importers/aten/formulas.h"

#include <algorithm>
#include <charconv>

#include "base/function_ref.h"
#include "base/lists.h"
#include "loop/arithmetic.h"
#include "loop/simplify.h"
#include "script/syntax.h"

namespace ferrule::aten {
namespace {

using script::Syntax;
using SyntaxKind = Syntax::Kind;

/// Both kinds of formula are in Python's syntax.
std::optional<Syntax> parse_formula(const std::string& text) try {
  constexpr size_t longest_formula = 2000;
  if (text.empty() || text.size() > longest_formula) return std::nullopt;
  std::vector<Syntax> statements = script::parse(text, script::Dialect::KernelScript);
  return statements.size() == 1 ? std::optional(std::move(statements.front())) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

std::string symbol_name(const Syntax& syntax) {
  const bool is_symbol = syntax.is(SyntaxKind::Call) && syntax.children.size() > 1 && syntax[0].is_name("Symbol");
  return is_symbol ? syntax[1].text : "";
}

void collect_symbols(const Syntax& syntax, std::vector<std::string>& names) {
  if (const std::string name = symbol_name(syntax); !name.empty()) return add_once(names, name);
  for (const Syntax& child : syntax.children) collect_symbols(child, names);
}

/// By the names that SymPy and Python have for it.
Dim combine_sizes(std::string_view function, const Dim& a, const Dim& b) {
  if (!a.defined() || !b.defined() || a.dtype() != b.dtype()) return {};
  if (a.dtype() == DType::Bool) return function == "and" ? a && b : function == "or" ? a || b : Dim();
  if (function == "Add" || function == "+") return a + b;
  if (function == "-") return a - b;
  if (function == "Mul" || function == "*") return a * b;
  if (function == "FloorDiv" || function == "CleanDiv" || function == "//") return loop::floor_div(a, b);
  if (function == "Mod" || function == "PythonMod" || function == "%") return a % b;
  if (function == "Max" || function == "max") return loop::max(a, b);
  if (function == "Min" || function == "min") return loop::min(a, b);
  if (function == "Pow") return b.is(2) ? a * a : Dim();
  if (function == "==") return a == b;
  if (function == "!=") return a != b;
  if (function == "<") return a < b;
  if (function == "<=") return a <= b;
  if (function == ">") return a > b;
  return function == ">=" ? a >= b : Dim();
}

Dim number_in(const std::string& text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() && number <= loop::max_size ? Dim(number) : Dim();
}

/// `variable` has the first say on each part, and returns an undefined size to pass.
Dim evaluate_syntax(const Syntax& syntax, FunctionRef<Dim(const Syntax&)> variable) {
  if (Dim known = variable(syntax); known.defined()) return known;
  const auto part = [&](const Syntax& child) { return evaluate_syntax(child, variable); };
  const size_t count = syntax.children.size();
  if (syntax.is(SyntaxKind::Number)) return number_in(syntax.text);
  if (syntax.is(SyntaxKind::Operator) && count == 2)
    return combine_sizes(syntax.text, part(syntax[0]), part(syntax[1]));
  if (syntax.is(SyntaxKind::Operator) && count == 1) {
    const Dim operand = part(syntax[0]);
    if (!operand.defined()) return {};
    if (operand.dtype() == DType::Bool) return syntax.text == "not" ? !operand : Dim();
    return syntax.text == "-" ? -operand : Dim();
  }
  if (syntax.is(SyntaxKind::Chain)) {
    Dim all = true;
    Dim left = part(syntax[0]);
    for (const Syntax& link : std::span(syntax.children).subspan(1)) {
      const Dim right = part(link[0]);
      all = combine_sizes("and", all, combine_sizes(link.text, std::exchange(left, right), right));
    }
    return all;
  }
  if (!syntax.is(SyntaxKind::Call) || count < 2) return {};
  Dim result = part(syntax[1]);
  if (count == 2) return syntax[0].is_name("Integer") ? result : Dim();
  for (size_t i = 2; i < count; ++i) result = combine_sizes(syntax[0].text, result, part(syntax[i]));
  return result;
}

Dim evaluate_text(const std::string& text, DType dtype, FunctionRef<Dim(const Syntax&)> variable) {
  const std::optional<Syntax> syntax = parse_formula(text);
  const Dim result = syntax ? evaluate_syntax(*syntax, variable) : Dim();
  return result.defined() && result.dtype() == dtype ? loop::simplify(result) : Dim();
}

/// `L['past'][0]` is the input "past_0".
std::string input_name(const Syntax& path) {
  if (!path.is(SyntaxKind::Subscript) || path.children.size() != 2) return "";
  std::string name = path[0].is_name("L") ? path[1].text : input_name(path[0]) + "_" + path[1].text;
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return name;
}

}  // namespace

std::vector<std::string> symbols_in(const std::string& formula) {
  std::vector<std::string> names;
  if (const std::optional<Syntax> syntax = parse_formula(formula)) collect_symbols(*syntax, names);
  return names;
}

std::string lone_symbol(const std::string& formula) {
  const std::optional<Syntax> syntax = formula.starts_with("Symbol(") ? parse_formula(formula) : std::nullopt;
  return syntax ? symbol_name(*syntax) : "";
}

Dim evaluate_size(const std::string& formula, const Symbols& symbols) {
  return evaluate_text(formula, DType::I64, [&](const Syntax& syntax) {
    const auto found = symbols.find(symbol_name(syntax));
    return found == symbols.end() ? Dim() : found->second;
  });
}

Dim evaluate_guard(const std::string& guard, const std::map<std::string, Shape>& shapes) {
  return evaluate_text(guard, DType::Bool, [&](const Syntax& syntax) -> Dim {
    if (!syntax.is(SyntaxKind::Subscript) || syntax.children.size() != 2 || !syntax[0].is(SyntaxKind::Call)) return {};
    const Syntax& method = syntax[0][0];
    if (!method.is(SyntaxKind::Member) || method.text != "size") return {};
    const auto shape = shapes.find(input_name(method[0]));
    const Dim axis = number_in(syntax[1].text);
    if (shape == shapes.end() || !axis.defined() || *axis.integer() < 0) return {};
    return *axis.integer() < std::ssize(shape->second) ? shape->second[*axis.integer()] : Dim();
  });
}

}  // namespace ferrule::aten
