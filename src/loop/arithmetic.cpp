#include "loop/arithmetic.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "loop/bounds.h"
#include "loop/fold.h"
#include "loop/packed.h"
#include "loop/typing.h"

namespace ferrule::loop {
namespace {

using enum Operation;

/// Literals combine as int64s or doubles, and the result is a literal again.
Expr apply_to_literals(Operation operation, std::span<const Expr> operands) {
  DType dtype = common_type(operands).dtype;
  if (operands.size() == 1 && operation >= Sqrt) dtype = DType::F32;
  if (!is_defined_on(operation, dtype)) return {};
  std::array<Scalar, 3> values;
  std::ranges::transform(operands, values.begin(),
                         [&](const Expr& x) { return x->value.cast(is_float(dtype) ? DType::F64 : DType::I64); });
  const Scalar result = evaluate(operation, std::span(values).first(operands.size()));
  if (is_comparison(operation)) return result;
  if (is_float(dtype)) return result.real();
  const bool stays_narrow = dtype == DType::I32 && result.cast(dtype).integer() == result.integer();
  return stays_narrow ? Expr(static_cast<int32_t>(result.integer())) : Expr(result.integer());
}

/// Whether an integer cast leaves every value that `x` can have as it is.
bool keeps_value(DType dtype, const Expr& x) {
  return is_integer(dtype) && is_integer(x.dtype()) && x.dtype() != DType::U64 &&
         contains({lowest_integer(dtype), highest_integer(dtype)}, x->bounds);
}

/// Whether no lane of an integer ramp has wrapped around.
bool is_straight(const Expr& ramp) {
  return is_integer(ramp.dtype()) && !contains(ramp->bounds, bounds_of(ramp.dtype()));
}

Expr require_bool(const Expr& x) {
  if (x.dtype() != DType::Bool) throw model_error("expected bool, but got {}", to_string(x.type()));
  return x;
}

void require_scalar(const Expr& x, std::string_view role) {
  if (x.type().is_vector()) throw model_error("{} must be a scalar, not {}", role, to_string(x.type()));
}

Expr offset(const Expr& pointer, const Expr& bytes) {
  require_scalar(bytes, "an offset");
  return bytes.is(0) ? pointer : make_node(Offset, pointer.type(), {pointer, as_index(bytes)});
}

}  // namespace

Expr apply(Operation operation, std::vector<Expr> operands) {
  if (!is_lanewise(operation) || std::ssize(operands) != arity_of(operation) ||
      !std::ranges::all_of(operands, &Expr::defined)) {
    throw internal_error("{} cannot be applied to these {} operands", name_of(operation), operands.size());
  }
  const auto is_literal = [](const Expr& x) { return x->is_literal; };
  if (operation == Select) {
    const bool is_known = require_bool(operands[0]).operation() == Constant;
    const bool are_literals_of_one_kind = is_literal(operands[1]) && is_literal(operands[2]) &&
                                          is_float(operands[1].dtype()) == is_float(operands[2].dtype());
    if (is_known && are_literals_of_one_kind) return operands[operands[0].is(1) ? 1 : 2];
  } else if (std::ranges::all_of(operands, is_literal)) {
    if (Expr literal = apply_to_literals(operation, operands); literal.defined()) return literal;
  }
  const Type type = unify_operands(operation, operands);
  return fold(operation, type, std::move(operands));
}

Expr rebuild(const Expr& original, std::vector<Expr> operands) {
  // A literal that replaces an operand takes that operand's type.
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i]->is_literal) operands[i] = cast(original.operand(i).dtype(), operands[i]);
  }
  // clang-format off
  switch (const Operation operation = original.operation()) {
    case Constant: case Variable: return original;
    case Cast: return cast(original.dtype(), operands[0]);
    case Bitcast: return bitcast(original.dtype(), operands[0]);
    case IfThenElse: return if_then_else(operands[0], operands[1], operands[2]);
    case Load: return Buffer{operands[0], original.dtype()}.load(operands[1], operands.size() > 2 ? operands[2] : Expr());
    case Offset: return offset(operands[0], operands[1]);
    case Ramp: return ramp(operands[0], operands[1], original.lanes());
    case Splat: return splat(operands[0], original.lanes());
    case Shuffle: return shuffle(std::move(operands), original->lane_order);
    case Permute: return permute(operands[0], operands[1]);
    case Repack: return repack(original.dtype(), operands[0]);
    case DotProduct: return dot_product(operands[0], operands[1], operands[2]);
    case SumLanes: case MinLanes: case MaxLanes: return combine_lanes(operation, operands[0]);
    default: return apply(operation, std::move(operands));
  }
  // clang-format on
}

Expr constant(Type type, double value) { return splat(Scalar::of_real(type.dtype, value), type.lanes); }
Expr integer_constant(Type type, int64_t value) { return splat(Scalar::of_integer(type.dtype, value), type.lanes); }

Expr cast(DType dtype, const Expr& x) {
  if (x.dtype() == dtype && !x->is_literal) return x;
  if (x.operation() == Constant) return x->value.cast(dtype);
  if (x.operation() == Splat) return splat(cast(dtype, x.operand(0)), x.lanes());
  if (x.operation() == Cast && keeps_value(x.dtype(), x.operand(0))) return cast(dtype, x.operand(0));
  if (x.operation() == Ramp && is_integer(dtype) && is_straight(x)) {
    return ramp(cast(dtype, x.operand(0)), cast(dtype, x.operand(1)), x.lanes());
  }
  return make_node(Cast, x.type().with(dtype), {x});
}

Expr bitcast(DType dtype, const Expr& x) {
  if (bits_of(dtype) != bits_of(x.dtype())) {
    throw model_error("{} cannot be reinterpreted as {}, which has another width", to_string(x.type()),
                      long_name_of(dtype));
  }
  if (const auto value = uniform_constant(x)) return splat(Scalar::from_bits(dtype, value->bits()), x.lanes());
  if (x.dtype() == dtype) return x;
  if (x.operation() == Bitcast) return bitcast(dtype, x.operand(0));
  return make_node(Bitcast, x.type().with(dtype), {x});
}

Expr to_word(const Expr& x) {
  return is_float(x.dtype()) ? bitcast(DType::I64, cast(DType::F64, x)) : cast(DType::I64, x);
}
Expr from_word(DType dtype, const Expr& word) {
  return cast(dtype, is_float(dtype) ? bitcast(DType::F64, word) : word);
}

Expr operator-(const Expr& x) { return apply(Neg, {x}); }
Expr operator!(const Expr& x) { return apply(Not, {require_bool(x)}); }
Expr operator~(const Expr& x) { return apply(Not, {x}); }
Expr operator+(const Expr& a, const Expr& b) { return apply(Add, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return apply(Sub, {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return apply(Mul, {a, b}); }
Expr operator/(const Expr& a, const Expr& b) { return apply(Div, {a, b}); }
Expr operator%(const Expr& a, const Expr& b) { return apply(FloorMod, {a, b}); }
Expr operator&(const Expr& a, const Expr& b) { return apply(And, {a, b}); }
Expr operator|(const Expr& a, const Expr& b) { return apply(Or, {a, b}); }
Expr operator^(const Expr& a, const Expr& b) { return apply(Xor, {a, b}); }
Expr operator<<(const Expr& a, const Expr& b) { return apply(ShiftLeft, {a, b}); }
Expr operator>>(const Expr& a, const Expr& b) { return apply(ShiftRight, {a, b}); }
Expr operator&&(const Expr& a, const Expr& b) { return apply(And, {require_bool(a), require_bool(b)}); }
Expr operator||(const Expr& a, const Expr& b) { return apply(Or, {require_bool(a), require_bool(b)}); }
Expr operator==(const Expr& a, const Expr& b) { return apply(Equal, {a, b}); }
Expr operator!=(const Expr& a, const Expr& b) { return apply(NotEqual, {a, b}); }
Expr operator<(const Expr& a, const Expr& b) { return apply(Less, {a, b}); }
Expr operator<=(const Expr& a, const Expr& b) { return apply(LessEqual, {a, b}); }
Expr operator>(const Expr& a, const Expr& b) { return apply(Less, {b, a}); }
Expr operator>=(const Expr& a, const Expr& b) { return apply(LessEqual, {b, a}); }

Expr floor_div(const Expr& a, const Expr& b) { return apply(FloorDiv, {a, b}); }
Expr ceil_div(const Expr& a, const Expr& b) { return floor_div(a + (b - 1), b); }
Expr min(const Expr& a, const Expr& b) { return apply(Min, {a, b}); }
Expr max(const Expr& a, const Expr& b) { return apply(Max, {a, b}); }
Expr clamp(const Expr& x, const Expr& low, const Expr& high) { return min(max(x, low), high); }
Expr abs(const Expr& x) { return apply(Abs, {x}); }
Expr multiply_add(const Expr& a, const Expr& b, const Expr& c) { return apply(MultiplyAdd, {a, b, c}); }
Expr select(const Expr& condition, const Expr& a, const Expr& b) { return apply(Select, {condition, a, b}); }

Expr if_then_else(const Expr& condition, const Expr& a, const Expr& b) {
  require_scalar(condition, "the condition of if_then_else");
  if (condition.operation() == Constant || same(a, b)) return select(condition, a, b);
  std::vector<Expr> operands{condition, a, b};
  const Type type = unify_operands(Select, operands);
  return make_node(IfThenElse, type, std::move(operands));
}

Expr ramp(const Expr& base, const Expr& stride, int lanes) {
  require_scalar(base, "the base of a ramp");
  require_scalar(stride, "the stride of a ramp");
  std::vector<Expr> operands{base, stride};
  const Type type = unify_operands(Add, operands);
  if (lanes <= 1 || operands[1].is(0)) return splat(operands[0], lanes);
  return make_node(Ramp, {type.dtype, lanes}, std::move(operands));
}

Expr splat(const Expr& x, int lanes) {
  if (lanes < 1) throw model_error("a vector cannot have {} lanes", lanes);
  if (x.lanes() == lanes) return x;
  require_scalar(x, "a value to broadcast");
  return make_node(Splat, {x.dtype(), lanes}, {settle(x)});
}

Expr shuffle(std::vector<Expr> vectors, std::vector<int> lane_order) {
  if (vectors.empty() || vectors.size() > 2 || vectors.front().type() != vectors.back().type()) {
    throw model_error("a shuffle takes one vector, or two of one type");
  }
  const Type from = vectors.front().type();
  const int available = from.lanes * static_cast<int>(vectors.size());
  if (lane_order.empty() || std::ranges::any_of(lane_order, [&](int lane) { return lane < 0 || lane >= available; })) {
    throw model_error("a shuffle must pick from lanes 0 to {}", available - 1);
  }
  const int lanes = static_cast<int>(lane_order.size());
  const Expr& source = vectors[lane_order[0] / from.lanes];
  if (lanes == 1 || vectors.size() == 1) {
    if (!from.is_vector()) return splat(source, lanes);
    if (source.operation() == Splat) return splat(source.operand(0), lanes);
  }
  if (lanes == 1 && source.operation() == Ramp && is_integer(from.dtype)) {
    return source.operand(0) + source.operand(1) * integer_constant(from.dtype, lane_order[0] % from.lanes);
  }
  std::ranges::transform(vectors, vectors.begin(), settle);
  return make_node(Shuffle, {from.dtype, lanes}, std::move(vectors), std::move(lane_order));
}

Expr permute(const Expr& table, const Expr& index) {
  if (bits_of(table.dtype()) != 32 || !std::has_single_bit<unsigned>(table.lanes()) || index.dtype() != DType::I32) {
    throw internal_error("{} cannot be permuted by {}", to_string(table.type()), to_string(index.type()));
  }
  return make_node(Permute, index.type().with(table.dtype()), {table, index});
}

Expr combine_lanes(Operation operation, const Expr& vector) {
  if (!std::has_single_bit(static_cast<unsigned>(vector.lanes()))) {
    throw model_error("{} needs a power of two of lanes, not {}", name_of(operation), to_string(vector.type()));
  }
  return vector.type().is_vector() ? make_node(operation, vector.dtype(), {vector}) : vector;
}

Expr Buffer::load(const Expr& index, const Expr& mask) const {
  const Expr position = as_index(index);
  if (!mask.defined()) {
    if (position.operation() == Splat) return splat(load(position.operand(0)), position.lanes());
    return make_node(Load, position.type().with(dtype), {pointer, position});
  }
  const int lanes = common_type(std::array{position, require_bool(mask)}).lanes;
  if (const auto known = uniform_constant(mask)) {
    return known->bits() != 0 ? load(splat(position, lanes)) : splat(Scalar::from_bits(dtype, 0), lanes);
  }
  return make_node(Load, {dtype, lanes}, {pointer, splat(position, lanes), splat(mask, lanes)});
}

Buffer Buffer::advanced(const Expr& elements) const {
  return {offset(pointer, as_index(elements) * bytes_of(dtype)), dtype};
}

}  // namespace ferrule::loop
