#include "loop/maths/expand.h"

#include <bit>
#include <numeric>

#include "loop/arithmetic.h"
#include "loop/fold.h"
#include "loop/maths/elementary.h"
#include "loop/maths/narrow_float.h"
#include "loop/packed.h"

namespace ferrule::loop {
namespace {

using enum Operation;

Expr expand_cast(DType to, const Expr& x, bool has_half_conversion) {
  const DType from = x.dtype();
  const auto in_hardware = [&](DType dtype) { return dtype == DType::F16 && has_half_conversion; };
  if (is_narrow_float(from)) {
    if (to != DType::F32) return cast(to, cast(DType::F32, x));
    return in_hardware(from) ? Expr() : widen_to_float32(x);
  }
  if (!is_narrow_float(to)) return {};
  if (from == DType::F32) return in_hardware(to) ? Expr() : narrow_from_float32(to, x);
  return cast(to, bits_of(from) <= 16 ? cast(DType::F32, x) : round_to_odd_float32(cast(DType::F64, x)));
}

/// The same operation on operands cast to `dtype`, with the result cast back.
Expr compute_in(DType dtype, const Expr& node) {
  std::vector<Expr> operands;
  for (const Expr& operand : node->operands) operands.push_back(cast(dtype, operand));
  return cast(node.dtype(), apply(node.operation(), std::move(operands)));
}

std::vector<int> consecutive_lanes(int first, int count) {
  std::vector<int> lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return lanes;
}

Expr combine_halves(Operation operation, Expr vector) {
  for (int lanes = vector.lanes() / 2; lanes >= 1; lanes /= 2) {
    vector = apply(operation, {shuffle({vector}, consecutive_lanes(0, lanes)),
                               shuffle({vector}, consecutive_lanes(lanes, lanes))});
  }
  return vector;
}

/// Square and multiply, unrolled over the bits that the exponent can have.
Expr integer_power(const Expr& base, const Expr& exponent) {
  const Interval range = exponent->bounds;
  const bool may_be_negative = is_signed(exponent.dtype()) && range.min < 0;
  const bool is_bounded = range.min >= 0 && range.max < Interval().max;
  const int bits = is_bounded ? std::bit_width(static_cast<uint64_t>(range.max)) : bits_of(exponent.dtype());

  Expr result = integer_constant(base.type(), 1);
  Expr square = base;
  for (int bit = 0; bit < bits; ++bit) {
    result = select(((exponent >> bit) & 1) != 0, result * square, result);
    square = square * square;
  }
  if (!may_be_negative) return result;
  // The reciprocal of a power of 1 or -1 is that power again, and any other truncates to 0.
  return select(exponent < 0 && base != 1 && base != -1, integer_constant(base.type(), 0), result);
}

/// Whether a comparison is `first + lane < end` on indices: the mask of a loop's last, partial vector.
bool is_tail_mask(const Expr& node) {
  const Expr& lanes = node.operand(0);
  if (node.operation() != Less || lanes.operation() != Ramp || lanes.dtype() != DType::I64) return false;
  const Expr& end = node.operand(1);
  return lanes.operand(1).is(1) && end.operation() == Splat && !lanes->is_data && !end->is_data;
}

/// Compares 32-bit lanes, which need no packing to mask a float32 vector.
Expr tail_mask(const Expr& first, const Expr& end, int lanes) {
  return ramp(0, 1, lanes) < cast(DType::I32, clamp(end - first, 0, lanes));
}

/// The cores of SiLU and GELU, which have formulas of their own. The operands may come in either order.
Expr expand_activation(const Expr& node) {
  for (const int i : {0, 1}) {
    const Expr& function = node.operand(i);
    const Expr& other = node.operand(1 - i);
    if (node.operation() == Mul && function.operation() == Sigmoid && same(function.operand(0), other))
      return float32::silu(other);
    if (node.operation() != Add || function.operation() != Erf) continue;
    const std::optional<Scalar> addend = uniform_constant(other);
    if (addend && addend->real() == 1) return float32::one_plus_erf(function.operand(0));
  }
  return {};
}

Expr expand_float32(const Expr& node) {
  const Expr& x = node.operand(0);
  switch (node.operation()) {
    case Add:
    case Mul: return expand_activation(node);
    case Exp: return float32::exp(x);
    case Log: return float32::log(x);
    case Erf: return float32::erf(x);
    case Tanh: return float32::tanh(x);
    case Sigmoid: return float32::sigmoid(x);
    case Sin: return float32::sin(x);
    case Cos: return float32::cos(x);
    case Tan: return float32::tan(x);
    case Asin: return float32::asin(x);
    case Acos: return float32::acos(x);
    case Atan: return float32::atan(x);
    case Sinh: return float32::sinh(x);
    case Cosh: return float32::cosh(x);
    case Asinh: return float32::asinh(x);
    case Acosh: return float32::acosh(x);
    case Atanh: return float32::atanh(x);
    case Pow: return float32::pow(x, node.operand(1));
    case TruncMod: return compute_in(DType::F64, node);
    default: return {};
  }
}

Expr expand_float64(const Expr& node) {
  const Expr& x = node.operand(0);
  switch (node.operation()) {
    case Exp: return float64::exp(x);
    case Log: return float64::log(x);
    case Tanh: return float64::tanh(x);
    case Sigmoid: return float64::sigmoid(x);
    default: return {};
  }
}

/// No processor divides vectors of integers. A constant divisor becomes a multiplication, and a short vector gains
/// little.
bool is_slow_division(const Expr& node) {
  const bool is_division = node.operation() >= FloorDiv && node.operation() <= TruncMod;
  return is_division && node.lanes() >= 8 && !uniform_constant(node.operand(1));
}

bool floors(const Expr& division) { return division.operation() == FloorDiv || division.operation() == FloorMod; }
bool wants_quotient(const Expr& division) {
  return division.operation() == FloorDiv || division.operation() == TruncDiv;
}

/// Float64 gives the quotient of 32-bit integers exactly. So does float32, in half the time, for dividends within 2^23.
Expr divide_int32(const Expr& node) {
  const Expr& a = node.operand(0);
  const Expr& b = node.operand(1);
  const auto quotient_in = [&](DType real) {
    const Expr exact = cast(real, a) / cast(real, b);
    return cast(DType::I32, floors(node) ? apply(Floor, {exact}) : exact);
  };
  constexpr int limit = 1 << 23;
  // The cast would saturate where the lowest dividend must wrap.
  const Expr quotient = if_then_else(any_lane(((a + limit) & (-2 * limit)) != 0),
                                     select(b == -1, -a, quotient_in(DType::F64)), quotient_in(DType::F32));
  return select(b == 0, 0, wants_quotient(node) ? quotient : a - quotient * b);
}

/// For operands within 2^50, whose quotient and remainder float64 gives exactly. Only AVX-512 converts vectors of
/// int64, so they go through the mantissa of a number whose last place is 1.
Expr divide_small_int64(const Expr& node) {
  constexpr double anchor = 0x1.8p52;
  constexpr auto anchor_bits = std::bit_cast<int64_t>(anchor);
  const auto to_real = [&](const Expr& x) { return bitcast(DType::F64, x + anchor_bits) - anchor; };
  const Expr a = to_real(node.operand(0));
  const Expr b = to_real(node.operand(1));
  const Expr quotient = apply(floors(node) ? Floor : Trunc, {a / b});
  const Expr result = wants_quotient(node) ? quotient : multiply_add(-quotient, b, a);
  return select(node.operand(1) == 0, 0, bitcast(DType::I64, result + anchor) - anchor_bits);
}

/// Most int64 are small. A vector with a large one is divided in two halves, which at last are short.
Expr divide_int64(const Expr& node) {
  constexpr int64_t limit = int64_t{1} << 50;
  const Expr is_large = (((node.operand(0) + limit) | (node.operand(1) + limit)) & (-2 * limit)) != 0;
  const int lanes = node.lanes();
  std::vector<Expr> halves;
  for (const int first : {0, lanes / 2}) {
    const std::vector<int> half = consecutive_lanes(first, lanes / 2);
    halves.push_back(apply(node.operation(), {shuffle({node.operand(0)}, half), shuffle({node.operand(1)}, half)}));
  }
  return if_then_else(any_lane(is_large), shuffle(std::move(halves), consecutive_lanes(0, lanes)),
                      divide_small_int64(node));
}

/// Whether the node puts a vector of int32 into the upper halves of int64, as the keys of an ArgMax are made.
bool fills_upper_halves(const Expr& node) {
  const Expr& x = node.operand(0);
  if (node.operation() != Mul || node.lanes() < 8 || x.operation() != Cast || x.operand(0).dtype() != DType::I32)
    return false;
  const std::optional<Scalar> factor = uniform_constant(node.operand(1));
  return factor && factor->bits() == uint64_t{1} << 32;
}

/// Interleaving with zeros takes half the instructions of widening and shifting.
Expr in_upper_halves(const Expr& narrow) {
  std::vector<int> order;
  for (int lane = 0; lane < narrow.lanes(); ++lane) order.insert(order.end(), {lane, narrow.lanes() + lane});
  return repack(DType::I64, shuffle({integer_constant(narrow.type(), 0), narrow}, std::move(order)));
}

Expr expand_lanewise(const Expr& node) {
  const Expr& x = node.operand(0);
  const DType dtype = x.dtype();
  if (dtype == DType::F32) return expand_float32(node);
  if (dtype == DType::F64) return expand_float64(node);
  if (is_narrow_float(dtype)) return compute_in(DType::F32, node);
  if (is_integer(dtype) && bits_of(dtype) < 8) return compute_in(is_signed(dtype) ? DType::I8 : DType::U8, node);
  if (is_integer(dtype) && node.operation() == Pow) return integer_power(x, node.operand(1));
  if (is_tail_mask(node)) return tail_mask(x.operand(0), node.operand(1).operand(0), x.lanes());
  if (dtype == DType::I64 && fills_upper_halves(node)) return in_upper_halves(x.operand(0));
  if (dtype == DType::I32 && is_slow_division(node)) return divide_int32(node);
  if (dtype == DType::I64 && is_slow_division(node) && node.lanes() % 2 == 0) return divide_int64(node);
  return {};
}

}  // namespace

Expr expand(const Expr& node, bool has_half_conversion) {
  switch (node.operation()) {
    case Cast: return expand_cast(node.dtype(), node.operand(0), has_half_conversion);
    case SumLanes: return combine_halves(Add, node.operand(0));
    case MinLanes: return combine_halves(Min, node.operand(0));
    case MaxLanes: return combine_halves(Max, node.operand(0));
    case Select: return {};
    default: return is_lanewise(node.operation()) ? expand_lanewise(node) : Expr();
  }
}

}  // namespace ferrule::loop
