#include "loop/maths/narrow_float.h"

#include <cmath>

#include "base/float_format.h"
#include "loop/arithmetic.h"

namespace ferrule::loop {
namespace {

using enum FloatFormat::Specials;

// The layout of float32.
constexpr int single_mantissa_bits = 23;
constexpr int bias = 127;
constexpr int infinity_bits = 0x7f800000;
constexpr int nan_bits = 0x7fc00000;
constexpr int magnitude_mask = 0x7fffffff;

/// The type that holds the bits in memory. It may be wider than `dtype`, which the `bitcast` builder would refuse.
DType container_of(DType dtype) { return bytes_of(dtype) == 1 ? DType::U8 : DType::U16; }
Expr reinterpret(DType dtype, const Expr& x) { return make_node(Operation::Bitcast, x.type().with(dtype), {x}); }

Expr single_bits(const Expr& x) { return bitcast(DType::I32, x); }
int sign_position(const FloatFormat& format) { return format.exponent_bits + format.mantissa_bits; }

Expr decode_power_of_two(const FloatFormat& format, const Expr& code) {
  const int smallest = 1 << (single_mantissa_bits - 1);  // 2^-127 is subnormal in float32.
  return select(code == format.nan_bits(), nan_bits, max(code << single_mantissa_bits, smallest));
}

Expr encode_power_of_two(const FloatFormat& format, const Expr& x) {
  const int half = 1 << (single_mantissa_bits - 1);
  const Expr nearest = select(single_bits(x) < half + half / 2, 0, (single_bits(x) + half) >> single_mantissa_bits);
  return select(x > 0.0, nearest, format.nan_bits());
}

Expr decode(const FloatFormat& format, const Expr& code) {
  const int shift = single_mantissa_bits - format.mantissa_bits;
  if (format.bias == bias) return code << shift;

  const Expr magnitude = code & (format.sign_bit() - 1);
  const Expr normal = (magnitude << shift) + ((bias - format.bias) << single_mantissa_bits);
  const Expr subnormal = single_bits(cast(DType::F32, magnitude) * format.decode(1));
  Expr bits = select(magnitude < (1 << format.mantissa_bits), subnormal, normal);
  if (format.specials == Ieee) bits = select(magnitude > format.largest_bits(), bits | infinity_bits, bits);
  if (format.specials == NanOnly) bits = select(magnitude == format.nan_bits(), nan_bits, bits);
  if (format.specials == UnsignedZero) bits = select(code == format.nan_bits(), nan_bits, bits);
  return bits | ((code ^ magnitude) << (31 - sign_position(format)));
}

/// `bits >> shift`, to the nearest. What is added is just under half a unit, plus the bit that decides a tie. A carry
/// raises the exponent by itself.
Expr round_off(const Expr& bits, int shift) {
  return (bits + ((1 << (shift - 1)) - 1) + ((bits >> shift) & 1)) >> shift;
}

/// With float32's own exponent only the last bits go, and the sign can stay where it is.
Expr encode_bfloat16(const FloatFormat& format, const Expr& x) {
  const Expr quiet = (single_bits(x) & ~magnitude_mask) | nan_bits;
  const Expr is_nan = x != x;  // NOLINT(misc-redundant-expression)
  return round_off(select(is_nan, quiet, single_bits(x)), single_mantissa_bits - format.mantissa_bits);
}

Expr encode(const FloatFormat& format, const Expr& x) {
  if (format.bias == bias) return encode_bfloat16(format, x);
  const Expr magnitude = single_bits(x) & magnitude_mask;
  Expr code = round_off(magnitude - ((bias - format.bias) << single_mantissa_bits),
                        single_mantissa_bits - format.mantissa_bits);

  // Adding a number whose last place is the smallest subnormal value makes the hardware do the rounding.
  const Expr anchor = constant(x.type(), std::ldexp(format.decode(1), single_mantissa_bits));
  const Expr subnormal = single_bits(abs(x) + anchor) - single_bits(anchor);
  code = select(abs(x) < std::ldexp(1.0, 1 - format.bias), subnormal, min(code, format.overflow_bits()));
  code = select(magnitude > infinity_bits, format.nan_bits(), code);

  const Expr with_sign = code | ((single_bits(x) >> 31) & format.sign_bit());
  return format.specials == UnsignedZero ? select(code == 0, code, with_sign) : with_sign;
}

}  // namespace

Expr widen_to_float32(const Expr& x) {
  const FloatFormat format = format_of(x.dtype());
  const Expr code = cast(DType::I32, reinterpret(container_of(x.dtype()), x));
  return bitcast(DType::F32, format.is_exponent_only() ? decode_power_of_two(format, code) : decode(format, code));
}

Expr narrow_from_float32(DType dtype, const Expr& x) {
  const FloatFormat format = format_of(dtype);
  const Expr code = format.is_exponent_only() ? encode_power_of_two(format, x) : encode(format, x);
  return reinterpret(dtype, cast(container_of(dtype), code));
}

Expr round_to_odd_float32(const Expr& x) {
  const Expr nearest = cast(DType::F32, x);
  const Expr back = cast(DType::F64, nearest);
  const Expr truncated = single_bits(nearest) - cast(DType::I32, abs(back) > abs(x));
  return bitcast(DType::F32, truncated | cast(DType::I32, back != x));
}

}  // namespace ferrule::loop
