#include <algorithm>
#include <cmath>
#include <type_traits>

#include "base/error.h"
#include "loop/operation.h"

namespace ferrule::loop {
namespace {

using enum Operation;

Error undefined_on(Operation operation, std::string_view what) {
  return internal_error("{} is not defined on {}", name_of(operation), what);
}

template <typename Number>
bool holds(Operation comparison, Number a, Number b) {
  if (comparison == Equal) return a == b;
  if (comparison == NotEqual) return a != b;
  return comparison == Less ? a < b : a <= b;
}

double real_minimum(double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return a + b;
  return a < b || (a == b && std::signbit(a)) ? a : b;
}

// A double has over twice the digits of a float, so rounding these results again gives what float arithmetic would.
double on_reals(Operation operation, double a, double b) {
  // clang-format off
  switch (operation) {
    case Neg: return -a;
    case Abs: return std::fabs(a);
    case Floor: return std::floor(a);
    case Ceil: return std::ceil(a);
    case Trunc: return std::trunc(a);
    case Round: return std::nearbyint(a);
    case Sqrt: return std::sqrt(a);
    case Exp: return std::exp(a);
    case Log: return std::log(a);
    case Erf: return std::erf(a);
    case Tanh: return std::tanh(a);
    case Sigmoid: return a < 0 ? std::exp(a) / (1 + std::exp(a)) : 1 / (1 + std::exp(-a));
    case Sin: return std::sin(a);
    case Cos: return std::cos(a);
    case Tan: return std::tan(a);
    case Asin: return std::asin(a);
    case Acos: return std::acos(a);
    case Atan: return std::atan(a);
    case Sinh: return std::sinh(a);
    case Cosh: return std::cosh(a);
    case Asinh: return std::asinh(a);
    case Acosh: return std::acosh(a);
    case Atanh: return std::atanh(a);
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Div: return a / b;
    case TruncMod: return std::fmod(a, b);
    case Pow: return std::pow(a, b);
    case Min: return real_minimum(a, b);
    case Max: return -real_minimum(-a, -b);
    default: throw undefined_on(operation, "floats");
  }
  // clang-format on
}

Scalar evaluate_floats(Operation operation, Scalar a, Scalar b, Scalar c) {
  const DType dtype = a.dtype();
  if (is_comparison(operation)) return Scalar::from_bits(DType::Bool, holds(operation, a.real(), b.real()));
  double result = 0;
  if (operation != MultiplyAdd) {
    result = on_reals(operation, a.real(), b.real());
  } else if (dtype == DType::F64) {
    result = std::fma(a.real(), b.real(), c.real());
  } else {
    result = std::fma(static_cast<float>(a.real()), static_cast<float>(b.real()), static_cast<float>(c.real()));
  }
  return Scalar::of_real(is_narrow_float(dtype) ? DType::F32 : dtype, result).cast(dtype);
}

template <typename Integer>
bool is_negative(Integer value) {
  return std::is_signed_v<Integer> && static_cast<int64_t>(value) < 0;
}

template <typename Integer>
uint64_t divide(Operation operation, Integer a, Integer b) {
  const bool wants_quotient = operation == FloorDiv || operation == TruncDiv;
  if (b == 0) return 0;
  if (is_negative(b) && b + 1 == 0) return wants_quotient ? -static_cast<uint64_t>(a) : 0;  // Hardware may trap.
  const bool floors = operation == FloorDiv || operation == FloorMod;
  const bool steps_down = floors && a % b != 0 && is_negative(a) != is_negative(b);
  return wants_quotient ? a / b - steps_down : a % b + (steps_down ? b : 0);
}

template <typename Integer>
uint64_t power(Integer base, Integer exponent) {
  uint64_t factor = base;
  if (is_negative(exponent) && factor != 1 && factor + 1 != 0) return 0;
  uint64_t result = 1;
  for (uint64_t rest = exponent; rest != 0; rest /= 2, factor *= factor) {
    if (rest % 2 != 0) result *= factor;
  }
  return result;
}

/// The caller cuts the result down to the type's width.
template <typename Integer>
uint64_t on_integers(Operation operation, Integer a, Integer b, uint64_t c, uint64_t width) {
  const uint64_t x = a;
  const uint64_t y = b;
  // clang-format off
  switch (operation) {
    case Neg: return -x;
    case Abs: return is_negative(a) ? -x : x;
    case Not: return ~x;
    case Floor: case Ceil: case Trunc: case Round: return x;
    case Add: return x + y;
    case Sub: return x - y;
    case Mul: return x * y;
    case MultiplyAdd: return x * y + c;
    case FloorDiv: case FloorMod: case TruncDiv: case TruncMod: return divide(operation, a, b);
    case Pow: return power(a, b);
    case Min: return std::min(a, b);
    case Max: return std::max(a, b);
    case And: return x & y;
    case Or: return x | y;
    case Xor: return x ^ y;
    case ShiftLeft: return y < width ? x << y : 0;
    case ShiftRight: return y < width ? a >> y : is_negative(a) ? ~uint64_t{0} : 0;
    case Equal: case NotEqual: case Less: case LessEqual: return holds(operation, a, b);
    default: throw undefined_on(operation, "integers");
  }
  // clang-format on
}

}  // namespace

Scalar evaluate(Operation operation, std::span<const Scalar> operands) {
  if (operation == Select) return operands[operands[0].bits() != 0 ? 1 : 2];
  const Scalar a = operands[0];
  const Scalar b = operands.size() > 1 ? operands[1] : a;
  const Scalar c = operands.back();
  const DType dtype = a.dtype();
  if (is_float(dtype)) return evaluate_floats(operation, a, b, c);
  const uint64_t bits = is_signed(dtype) ? on_integers(operation, a.integer(), b.integer(), c.bits(), bits_of(dtype))
                                         : on_integers(operation, a.bits(), b.bits(), c.bits(), bits_of(dtype));
  return Scalar::from_bits(is_comparison(operation) ? DType::Bool : dtype, bits);
}

}  // namespace ferrule::loop
