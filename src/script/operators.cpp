#include "script/operators.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numbers>

#include "loop/typing.h"

namespace ferrule::script {
namespace {

using loop::apply;
using loop::Expr;
using enum loop::Operation;
using Operands = const std::vector<Expr>&;

/// The remainder with the sign of the divisor.
Expr real_modulo(Operands x) {
  const Expr rest = apply(TruncMod, x);
  return select(rest != 0 && (rest < 0) != (x[1] < 0), rest + x[1], rest);
}

/// Agrees with the remainder, where the floor of a rounded quotient would not.
Expr real_quotient(Operands x) {
  const Expr rest = apply(TruncMod, x);
  const Expr whole = apply(Round, {(x[0] - rest) / x[1]});
  return select(x[1] == 0, x[0] / x[1], select(rest != 0 && (rest < 0) != (x[1] < 0), whole - 1, whole));
}

/// Keeps the digits of a small x that 1 + x loses.
Expr log_of_one_plus(Operands x) {
  const Expr sum = x[0] + 1;
  return select(sum == 1 || sum == HUGE_VAL, x[0], apply(Log, {sum}) * (x[0] / (sum - 1)));
}

/// Exact for a power of two, which has no bits in its fraction, so that its floor and ceiling are right.
Expr binary_log(Operands x) {
  const Expr quotient = apply(Log, x) / std::numbers::ln2;
  const Expr fraction = apply(ShiftLeft, {bitcast(DType::I64, cast(DType::F64, x[0])), 12});
  return select(fraction == 0, apply(Round, {quotient}), quotient);
}

/// What the operands of a rule must be once they are promoted, whichever side each is on.
enum class On : uint8_t { Any, Bools, Floats };

struct Rule {
  std::string_view name;
  size_t arity;
  On on;
  loop::Operation operation;
  bool is_mirrored = false;
  Expr (*formula)(Operands) = nullptr;  ///< In place of the operation.
};

constexpr Rule formula(std::string_view name, size_t arity, On on, Expr (*function)(Operands)) {
  return {name, arity, on, Constant, false, function};
}

// The first rule that fits is taken.
// clang-format off
constexpr auto operators = std::to_array<Rule>({
    {"-", 1, On::Any, Neg}, {"~", 1, On::Any, Not}, {"not", 1, On::Bools, Not},
    formula("+", 1, On::Any, [](Operands x) { return x[0]; }),
    {"+", 2, On::Any, Add}, {"-", 2, On::Any, Sub}, {"*", 2, On::Any, Mul}, {"/", 2, On::Any, Div},
    formula("//", 2, On::Floats, real_quotient), {"//", 2, On::Any, FloorDiv},
    formula("%", 2, On::Floats, real_modulo), {"%", 2, On::Any, FloorMod},
    {"**", 2, On::Any, Pow},
    {"&", 2, On::Any, And}, {"|", 2, On::Any, Or}, {"^", 2, On::Any, Xor},
    {"<<", 2, On::Any, ShiftLeft}, {">>", 2, On::Any, ShiftRight},
    {"and", 2, On::Bools, And}, {"or", 2, On::Bools, Or},
    {"==", 2, On::Any, Equal}, {"!=", 2, On::Any, NotEqual},
    {"<", 2, On::Any, Less}, {"<=", 2, On::Any, LessEqual},
    {">", 2, On::Any, Less, true}, {">=", 2, On::Any, LessEqual, true},
});

constexpr auto operator_aliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"floordiv", "//"}, {"FloorDiv", "//"}, {"floormod", "%"}, {"FloorMod", "%"}, {"pow", "**"},
    {"Add", "+"}, {"Sub", "-"}, {"Mul", "*"}, {"And", "and"}, {"Or", "or"}, {"Not", "not"},
    {"bitwise_and", "&"}, {"bitwise_or", "|"}, {"bitwise_xor", "^"}, {"bitwise_not", "~"},
    {"shift_left", "<<"}, {"shift_right", ">>"},
    {"EQ", "=="}, {"NE", "!="}, {"LT", "<"}, {"LE", "<="}, {"GT", ">"}, {"GE", ">="},
});

// Those on floats take an integer as float32. The loop IR's own, from sqrt to atanh, are added by `functions`.
constexpr auto listed_functions = std::to_array<Rule>({
    {"abs", 1, On::Any, Abs}, {"fabs", 1, On::Any, Abs}, {"floor", 1, On::Any, Floor}, {"ceil", 1, On::Any, Ceil},
    {"trunc", 1, On::Any, Trunc}, {"round", 1, On::Any, Round}, {"nearbyint", 1, On::Any, Round},
    {"min", 2, On::Any, Min}, {"Min", 2, On::Any, Min}, {"max", 2, On::Any, Max}, {"Max", 2, On::Any, Max},
    {"truncdiv", 2, On::Any, TruncDiv}, {"truncmod", 2, On::Any, TruncMod}, {"fmod", 2, On::Any, TruncMod},
    {"fma", 3, On::Any, MultiplyAdd}, {"Select", 3, On::Any, Select},
    formula("ceildiv", 2, On::Any, [](Operands x) { return ceil_div(x[0], x[1]); }),
    formula("likely", 1, On::Any, [](Operands x) { return x[0]; }),
    formula("meta_var", 1, On::Any, [](Operands x) { return x[0]; }),
    formula("rsqrt", 1, On::Floats, [](Operands x) { return 1 / apply(Sqrt, x); }),
    formula("exp2", 1, On::Floats, [](Operands x) { return apply(Pow, {2, x[0]}); }),
    formula("exp10", 1, On::Floats, [](Operands x) { return apply(Pow, {10, x[0]}); }),
    formula("log2", 1, On::Floats, binary_log),
    formula("log10", 1, On::Floats, [](Operands x) { return apply(Log, x) / std::numbers::ln10; }),
    formula("log1p", 1, On::Floats, log_of_one_plus),
    formula("isnan", 1, On::Floats, [](Operands x) { return loop::apply(loop::Operation::NotEqual, {x[0], x[0]}); }),
    formula("isinf", 1, On::Floats, [](Operands x) { return abs(cast(DType::F64, x[0])) == HUGE_VAL; }),
    formula("isfinite", 1, On::Floats, [](Operands x) { return abs(cast(DType::F64, x[0])) < HUGE_VAL; }),
});
// clang-format on

std::vector<Rule> functions() {
  std::vector<Rule> rules(listed_functions.begin(), listed_functions.end());
  for (auto operation = Sqrt; operation <= Atanh; operation = loop::Operation(static_cast<int>(operation) + 1)) {
    rules.push_back({name_of(operation), 1, On::Floats, operation});
  }
  return rules;
}

Expr follow(const Rule& rule, std::vector<Expr> operands) {
  if (rule.is_mirrored) std::swap(operands[0], operands[1]);
  return rule.formula != nullptr ? rule.formula(operands) : apply(rule.operation, std::move(operands));
}

}  // namespace

Expr read_number(const Syntax& syntax, bool may_be_unsigned) {
  const std::string_view text = syntax.text;
  const size_t prefix = text.size() > 2 && text[0] == '0' ? std::string_view("xXoObB").find(text[1]) : text.npos;
  const auto require_all = [&](std::from_chars_result result) {
    if (result.ptr != text.end()) throw syntax.error("{} is not a number", text);
    if (result.ec != std::errc()) throw syntax.error("the literal {} does not fit in any type", text);
  };
  if (prefix == text.npos && text.find_first_of(".eE") != text.npos) {
    double real = 0;
    require_all(std::from_chars(text.begin(), text.end(), real));
    return real;
  }
  uint64_t whole = 0;
  const int base = prefix == text.npos ? 10 : std::array{16, 8, 2}[prefix / 2];
  require_all(std::from_chars(text.begin() + (base == 10 ? 0 : 2), text.end(), whole, base));
  if (whole <= INT32_MAX) return static_cast<int32_t>(whole);
  if (whole <= INT64_MAX) return static_cast<int64_t>(whole);
  if (!may_be_unsigned) throw syntax.error("the literal {0} does not fit in int64; write T.uint64({0})", text);
  return Scalar::from_bits(DType::U64, whole);
}

std::optional<loop::Type> type_named(std::string_view name) {
  const size_t x = name.rfind('x');
  int lanes = 1;
  if (x != name.npos && std::from_chars(name.begin() + x + 1, name.end(), lanes).ptr != name.end()) return std::nullopt;
  const std::optional<DType> dtype = dtype_named(name.substr(0, x));
  if (!dtype || lanes < 1 || lanes > max_lanes || name.ends_with('x')) return std::nullopt;
  return loop::Type(*dtype, lanes);
}

std::pair<loop::Operation, bool> operation_of(std::string_view symbol, size_t arity) {
  for (const Rule& rule : operators) {
    if (rule.name == symbol && rule.arity == arity && rule.formula == nullptr)
      return {rule.operation, rule.is_mirrored};
  }
  throw model_error("'{}' is not an operation", symbol);
}

Expr apply_operator(std::string_view symbol, std::vector<Expr> operands) {
  const auto is_named = [&](const Rule& rule) { return rule.name == symbol && rule.arity == operands.size(); };
  if (std::ranges::none_of(operators, is_named))
    throw model_error("'{}' does not take {} operands", symbol, operands.size());
  const loop::Type type = loop::common_type(operands);
  for (const Rule& rule : operators) {
    if (!is_named(rule) || (rule.on == On::Bools && type.dtype != DType::Bool)) continue;
    if (rule.on == On::Floats) {
      if (!is_float(type.dtype)) continue;
      for (Expr& operand : operands) operand = loop::coerce(type, operand);
    }
    return follow(rule, std::move(operands));
  }
  throw model_error("'{}' takes bools, not {}", symbol, to_string(type));
}

std::vector<std::string> function_names() {
  std::vector<std::string> names;
  for (const Rule& rule : functions()) names.emplace_back(rule.name);
  for (const auto& [name, symbol] : operator_aliases) names.emplace_back(name);
  return names;
}

Expr apply_function(std::string_view name, std::vector<Expr> operands) {
  for (const auto& [alias, symbol] : operator_aliases) {
    if (alias == name) return apply_operator(symbol, std::move(operands));
  }
  const std::vector<Rule> rules = functions();
  const auto rule = std::ranges::find(rules, name, &Rule::name);
  if (rule == rules.end()) return {};
  if (operands.size() != rule->arity)
    throw model_error("{} takes {} arguments, not {}", name, rule->arity, operands.size());
  if (rule->on == On::Floats && !is_float(operands[0].dtype())) operands[0] = cast(DType::F32, operands[0]);
  return follow(*rule, std::move(operands));
}

}  // namespace ferrule::script
