#include "ops/elementwise.h"

#include <cmath>

#include "graph/define_op.h"
#include "ops/broadcast.h"
#include "ops/sources.h"

namespace ferrule::ops {
namespace {

using loop::Operation;

template <typename Input>
Shape common_shape(std::span<const Input> inputs) {
  Shape shape;
  for (const Input& input : inputs) shape = broadcast_shape(shape, input.shape);
  return shape;
}

Values operands(Term a, Term b) {
  return {a.value ? a.value : scalar_like(b.value, a.number), b.value ? b.value : scalar_like(a.value, b.number)};
}

}  // namespace

TensorType Elementwise::infer(Inference& inference, std::span<const TensorType> inputs) const {
  if (std::ssize(inputs) != arity_of(function)) throw model_error("it does not take {} inputs", inputs.size());
  const DType dtype = inputs.back().dtype;
  const bool is_select = function == Operation::Select;
  if (is_select) inference.require_dtype(inputs[0], DType::Bool, "the condition");
  if (is_address(dtype) && !is_select) throw model_error("{} takes numbers, not a {}", name(), long_name_of(dtype));
  for (const TensorType& input : inputs.subspan(is_select ? 1 : 0)) {
    if (input.dtype == dtype) continue;
    throw model_error("the operands differ in type: {} and {}", long_name_of(input.dtype), long_name_of(dtype));
  }

  const Shape shape = common_shape(inputs);
  std::vector<loop::Expr> elements;
  for (const TensorType& input : inputs) {
    require_broadcast(inference, input.shape, shape);
    elements.push_back(loop::variable("x", input.dtype));
  }
  // The loop IR knows which types each operation takes and gives.
  return {loop::apply(function, std::move(elements)).dtype(), shape};
}

Formula Elementwise::lower(const Index& at, std::span<const Operand> inputs) const {
  const Shape shape = common_shape(inputs);
  std::vector<loop::Expr> elements;
  for (const Operand& input : inputs) elements.push_back(input(broadcast_source(at, input.shape, shape)));
  return loop::apply(function, std::move(elements));
}

TensorType Cast::infer(Inference&, const TensorType& x) const {
  if (is_address(x.dtype) || is_address(to)) {
    throw model_error("{} cannot be cast to {}", long_name_of(x.dtype), long_name_of(to));
  }
  return {to, x.shape};
}

Formula Cast::lower(const Index& at, const Operand& x) const { return loop::cast(to, x(at)); }

TensorType Bitcast::infer(Inference&, const TensorType& x) const {
  if (is_address(x.dtype) || is_address(to) || bits_of(x.dtype) != bits_of(to)) {
    throw model_error("the bits of {} cannot be read as {}", long_name_of(x.dtype), long_name_of(to));
  }
  return {to, x.shape};
}

Formula Bitcast::lower(const Index& at, const Operand& x) const { return loop::bitcast(to, x(at)); }

Value elementwise(Operation function, Values inputs) { return add_node(Elementwise{function}, std::move(inputs)); }
Value cast(Value x, DType to) { return x.dtype() == to ? x : add_node(Cast{to}, {x}); }
Value bitcast(Value x, DType to) { return x.dtype() == to ? x : add_node(Bitcast{to}, {x}); }

Value min(Term a, Term b) { return elementwise(Operation::Min, operands(a, b)); }
Value max(Term a, Term b) { return elementwise(Operation::Max, operands(a, b)); }
Value pow(Term a, Term b) { return elementwise(Operation::Pow, operands(a, b)); }
Value clamp(Value x, Term low, Term high) { return min(max(x, low), high); }
Value equal(Term a, Term b) { return elementwise(Operation::Equal, operands(a, b)); }
Value not_equal(Term a, Term b) { return elementwise(Operation::NotEqual, operands(a, b)); }

Value select(Value condition, Term a, Term b) {
  const Values sides = operands(a, b);
  return elementwise(Operation::Select, {condition, sides[0], sides[1]});
}

// Both divide out the error that rounding `u` made.

Value log1p(Value x) {
  const Value u = 1 + x;
  return select(equal(u, 1) | equal(u, INFINITY), x, log(u) * (x / (u - 1)));
}

Value expm1(Value x) {
  const Value u = exp(x);
  return select(equal(u, 1), x, select(abs(x) < 1, (u - 1) * (x / log(u)), u - 1));
}

void add_elementwise_ops(OpTable& table) {
  for (auto function = Operation::Neg; is_lanewise(function); function = Operation(static_cast<int>(function) + 1)) {
    table.add(Op::of(Elementwise{function}));
  }
  add_ops<Cast, Bitcast>(table);
}

}  // namespace ferrule::ops

namespace ferrule {

using loop::Operation;
using ops::elementwise;
using ops::operands;
using ops::Term;

Value operator-(Value x) { return elementwise(Operation::Neg, {x}); }
Value operator+(Term a, Term b) { return elementwise(Operation::Add, operands(a, b)); }
Value operator-(Term a, Term b) { return elementwise(Operation::Sub, operands(a, b)); }
Value operator*(Term a, Term b) { return elementwise(Operation::Mul, operands(a, b)); }
Value operator/(Term a, Term b) {
  const Values both = operands(a, b);
  return elementwise(is_float(both[0].dtype()) ? Operation::Div : Operation::TruncDiv, both);
}
Value operator<(Term a, Term b) { return elementwise(Operation::Less, operands(a, b)); }
Value operator<=(Term a, Term b) { return elementwise(Operation::LessEqual, operands(a, b)); }
Value operator>(Term a, Term b) { return b < a; }
Value operator>=(Term a, Term b) { return b <= a; }
Value operator~(Value x) { return elementwise(Operation::Not, {x}); }
Value operator&(Value a, Value b) { return elementwise(Operation::And, {a, b}); }
Value operator|(Value a, Value b) { return elementwise(Operation::Or, {a, b}); }

}  // namespace ferrule
