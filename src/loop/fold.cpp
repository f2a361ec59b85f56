#include "loop/fold.h"

#include <algorithm>
#include <array>

#include "loop/arithmetic.h"

// Each helper returns an undefined expression when it has nothing to offer.
namespace ferrule::loop {
namespace {

using enum Operation;

bool is_all(const Expr& x, int64_t value) {
  const std::optional<Scalar> constant = uniform_constant(x);
  return constant && constant->bits() == static_cast<uint64_t>(value);
}

bool is_real_one(const Expr& x) {
  const std::optional<Scalar> constant = uniform_constant(x);
  return constant && constant->real() == 1;
}

Expr fold_constants(Operation operation, const std::vector<Expr>& operands) {
  std::array<Scalar, 3> values;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].operation() != Constant) return {};
    values[i] = operands[i]->value;
  }
  return evaluate(operation, std::span(values).first(operands.size()));
}

Expr fold_splats(Operation operation, Type type, const std::vector<Expr>& operands) {
  const auto is_uniform = [](const Expr& x) { return x.operation() == Splat || x.lanes() == 1; };
  if (!type.is_vector() || !std::ranges::all_of(operands, is_uniform)) return {};
  std::vector<Expr> scalars;
  scalars.reserve(operands.size());
  for (const Expr& x : operands) scalars.push_back(x.operation() == Splat ? x.operand(0) : x);
  return splat(fold(operation, type.dtype, std::move(scalars)), type.lanes);
}

Expr fold_select(const Expr& condition, const Expr& a, const Expr& b) {
  if (const auto known = uniform_constant(condition)) return known->bits() != 0 ? a : b;
  if (same(a, b)) return a;
  if (condition.type() == a.type() && is_all(a, 1) && is_all(b, 0)) return condition;
  if (condition.operation() == Splat) return select(condition.operand(0), a, b);
  return {};
}

Expr fold_ramps(Operation operation, const Expr& a, const Expr& b) {
  const auto is_linear = [](const Expr& x) { return x.operation() == Ramp || x.operation() == Splat; };
  if (!is_linear(a) || !is_linear(b)) return {};
  const auto stride = [](const Expr& x) { return x.operation() == Ramp ? x.operand(1) : Expr(0); };
  const Expr& base_a = a.operand(0);
  const Expr& base_b = b.operand(0);
  if (operation == Add) return ramp(base_a + base_b, stride(a) + stride(b), a.lanes());
  if (operation == Sub) return ramp(base_a - base_b, stride(a) - stride(b), a.lanes());
  if (operation == Mul && b.operation() == Splat) return ramp(base_a * base_b, stride(a) * base_b, a.lanes());
  if (operation == Mul && a.operation() == Splat) return ramp(base_a * base_b, base_a * stride(b), a.lanes());
  return {};
}

Expr fold_equal_operands(Operation operation, Type type, const Expr& x) {
  // clang-format off
  switch (operation) {
    case Min: case Max: case And: case Or: return x;
    case Sub: case Xor: case FloorMod: case TruncMod: case NotEqual: case Less: return integer_constant(type, 0);
    case Equal: case LessEqual: return integer_constant(type, 1);
    default: return {};
  }
  // clang-format on
}

/// (x + 1) + 2 is x + 3, so that unrolled code addresses memory as one base and many displacements.
Expr fold_displacement(const Expr& a, const Expr& b) {
  if (a.operation() != Add || !a.operand(1).integer() || !b.integer()) return {};
  return a.operand(0) + (a.operand(1) + b);
}

Expr fold_integer_unary(Operation operation, const Expr& x) {
  if (operation >= Floor && operation <= Round) return x;
  if (operation == Abs) return is_unsigned(x.dtype()) || x->bounds.min >= 0 ? x : Expr();
  if (x.operation() == operation) return x.operand(0);  // Neg and Not undo themselves.
  if (operation == Neg && x.operation() == Ramp) return ramp(-x.operand(0), -x.operand(1), x.lanes());
  return {};
}

Expr fold_integer_binary(Operation operation, Type type, const Expr& a, const Expr& b) {
  if (same(a, b)) {
    if (Expr folded = fold_equal_operands(operation, type, a); folded.defined()) return folded;
  }
  const auto drop = [&](int64_t neutral) { return is_all(b, neutral) ? a : is_all(a, neutral) ? b : Expr(); };
  const auto at_most = [](const Expr& x, const Expr& y) {
    return x.dtype() != DType::U64 && x->bounds.max <= y->bounds.min;
  };
  const bool is_bool = a.dtype() == DType::Bool;
  // clang-format off
  switch (operation) {
    case Add: return is_all(a, 0) || is_all(b, 0) ? drop(0) : fold_displacement(a, b);
    case Sub: case ShiftLeft: case ShiftRight: return is_all(b, 0) ? a : Expr();
    case Mul: return drop(1);
    case FloorDiv: case TruncDiv: case Pow: return is_all(b, 1) ? a : Expr();
    case FloorMod: case TruncMod: return a->bounds.min >= 0 && a->bounds.max < b->bounds.min ? a : Expr();
    case Min: return at_most(a, b) ? a : at_most(b, a) ? b : Expr();
    case Max: return at_most(b, a) ? a : at_most(a, b) ? b : Expr();
    case And: return drop(is_bool ? 1 : -1);
    case Or: return is_bool && (is_all(a, 1) || is_all(b, 1)) ? integer_constant(type, 1) : drop(0);
    case Xor: return drop(0);
    default: return {};
  }
  // clang-format on
}

Expr fold_identities(Operation operation, Type type, const std::vector<Expr>& operands) {
  const Expr& a = operands.front();
  const Expr& b = operands.back();
  if (operation == Select) return fold_select(a, operands[1], b);
  if (is_float(a.dtype())) {
    if ((operation == Mul || operation == Div) && is_real_one(b)) return a;
    return operation == Mul && is_real_one(a) ? b : Expr();
  }
  if (operation == MultiplyAdd) return a * operands[1] + b;
  if (operands.size() == 1) return fold_integer_unary(operation, a);
  Expr folded = fold_integer_binary(operation, type, a, b);
  return folded.defined() ? folded : fold_ramps(operation, a, b);
}

}  // namespace

Expr fold(Operation operation, Type type, std::vector<Expr> operands) {
  if (Expr folded = fold_constants(operation, operands); folded.defined()) return folded;
  if (Expr folded = fold_splats(operation, type, operands); folded.defined()) return folded;
  if (Expr folded = fold_identities(operation, type, operands); folded.defined()) return folded;
  Expr node = make_node(operation, type, std::move(operands));
  return node->bounds.min == node->bounds.max ? integer_constant(type, node->bounds.min) : node;
}

std::optional<Scalar> uniform_constant(const Expr& x) { return (x.operation() == Splat ? x.operand(0) : x).constant(); }

}  // namespace ferrule::loop
