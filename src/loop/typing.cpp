#include "loop/typing.h"

#include <cmath>

#include "base/error.h"
#include "base/float_format.h"
#include "loop/arithmetic.h"
#include "loop/bounds.h"
#include "loop/printer.h"

namespace ferrule::loop {
namespace {

using enum Operation;

bool fits(Scalar literal, DType dtype) {
  if (is_float(dtype)) {
    const double rounded = literal.cast(dtype).real();
    if (!std::isfinite(literal.real())) return std::isnan(literal.real()) ? std::isnan(rounded) : std::isinf(rounded);
    const bool saturates = is_narrow_float(dtype) && format_of(dtype).specials == FloatFormat::Specials::None;
    return saturates ? std::abs(literal.real()) <= format_of(dtype).largest() : std::isfinite(rounded);
  }
  if (is_float(literal.dtype()) && literal.cast(DType::I64).real() != literal.real()) return false;
  return lowest_integer(dtype) <= literal.integer() && literal.integer() <= highest_integer(dtype);
}

int common_lanes(Type a, Type b) {
  if (a.is_vector() && b.is_vector() && a.lanes != b.lanes) {
    throw model_error("{} and {} have different numbers of lanes", to_string(a), to_string(b));
  }
  return std::max(a.lanes, b.lanes);
}

}  // namespace

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (is_address(a) || is_address(b)) throw model_error("{} and {} do not mix", long_name_of(a), long_name_of(b));
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (bits_of(a) != bits_of(b)) return bits_of(a) > bits_of(b) ? a : b;
  if (is_float(a)) return DType::F32;
  return is_unsigned(a) ? a : b;
}

Type common_type(std::span<const Expr> operands) {
  std::optional<DType> typed;
  std::optional<DType> literal;
  Type widest;
  for (const Expr& operand : operands) {
    std::optional<DType>& kind = operand->is_literal ? literal : typed;
    kind = promote(kind.value_or(operand.dtype()), operand.dtype());
    if (common_lanes(widest, operand.type()) > widest.lanes) widest = operand.type();
  }
  if (!typed || !literal) return widest.with(typed ? *typed : *literal);
  const bool literal_leads = *typed == DType::Bool || (is_float(*literal) && !is_float(*typed));
  return widest.with(literal_leads ? promote(*typed, *literal) : *typed);
}

Expr coerce(Type type, const Expr& x) {
  if (x->is_literal && !fits(x->value, type.dtype)) {
    throw model_error("the literal {} does not fit in {}", to_string(x->value), long_name_of(type.dtype));
  }
  if (common_lanes(type, x.type()) != type.lanes) {
    throw model_error("expected {}, but got {}", to_string(type), to_string(x.type()));
  }
  return x.lanes() == type.lanes ? cast(type.dtype, x) : splat(cast(type.dtype, x), type.lanes);
}

Expr settle(const Expr& x) { return x->is_literal ? coerce(x.type(), x) : x; }

Expr as_index(const Expr& x) {
  if (!is_integer(x.dtype())) throw model_error("expected an integer, but got {}", to_string(x.type()));
  return cast(DType::I64, x);
}

bool is_defined_on(Operation operation, DType dtype) {
  if (operation >= Sqrt && operation <= Atanh) return is_float(dtype);
  // clang-format off
  switch (operation) {
    case Equal: case NotEqual: case Select: return true;
    case Less: case LessEqual: case Min: case Max: return !is_address(dtype);
    case Not: case And: case Or: case Xor: return is_integer(dtype) || dtype == DType::Bool;
    case FloorDiv: case FloorMod: case TruncDiv: case ShiftLeft: case ShiftRight: return is_integer(dtype);
    case Div: return is_float(dtype);
    default: return is_integer(dtype) || is_float(dtype);
  }
  // clang-format on
}

Type unify_operands(Operation operation, std::span<Expr> operands) {
  const std::span<Expr> values = operands.subspan(operation == Select ? 1 : 0);
  Type type = common_type(values);
  if (operation == Select) {
    const Type condition = operands[0].type();
    if (condition.dtype != DType::Bool) throw model_error("a condition must be bool, not {}", to_string(condition));
    type.lanes = common_lanes(condition, type);
  }
  if (!is_defined_on(operation, type.dtype)) {
    const Error error = model_error("{} is not defined on {}", name_of(operation), to_string(type));
    throw operation == Div ? error.with_help("use // to divide integers, or cast them to a float type") : error;
  }
  for (Expr& value : values) {
    if (value->is_literal || value.type() != type) value = coerce(type, value);
  }
  return is_comparison(operation) ? type.with(DType::Bool) : type;
}

}  // namespace ferrule::loop
