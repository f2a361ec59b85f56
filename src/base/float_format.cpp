#include "base/float_format.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace ferrule {

using enum FloatFormat::Specials;

FloatFormat format_of(DType dtype) {
  switch (dtype) {
    case DType::F4E2M1: return {2, 1, 1, None};
    case DType::F6E2M3: return {2, 3, 1, None};
    case DType::F6E3M2: return {3, 2, 3, None};
    case DType::F8E4M3FN: return {4, 3, 7, NanOnly};
    case DType::F8E4M3FNUZ: return {4, 3, 8, UnsignedZero};
    case DType::F8E5M2: return {5, 2, 15, Ieee};
    case DType::F8E5M2FNUZ: return {5, 2, 16, UnsignedZero};
    case DType::F8E8M0: return {8, 0, 127, NanOnly};
    case DType::F16: return {5, 10, 15, Ieee};
    case DType::BF16: return {8, 7, 127, Ieee};
    case DType::F32: return {8, 23, 127, Ieee};
    case DType::F64: return {11, 52, 1023, Ieee};
    default: throw internal_error("{} is not a float type", long_name_of(dtype));
  }
}

uint64_t FloatFormat::largest_bits() const {
  const uint64_t all_ones = sign_bit() - 1;
  if (specials == Ieee) return all_ones - (uint64_t{1} << mantissa_bits);
  return specials == NanOnly ? all_ones - 1 : all_ones;
}

uint64_t FloatFormat::nan_bits() const {
  if (specials == Ieee) return overflow_bits() | uint64_t{1} << (mantissa_bits - 1);
  return specials == NanOnly ? sign_bit() - 1 : sign_bit();
}

uint64_t FloatFormat::overflow_bits() const { return specials == None ? largest_bits() : largest_bits() + 1; }

double FloatFormat::decode(uint64_t bits) const {
  const uint64_t magnitude = bits & (sign_bit() - 1);
  const double sign = (bits & sign_bit()) != 0 ? -1.0 : 1.0;
  if (specials == Ieee && magnitude == overflow_bits()) return sign * std::numeric_limits<double>::infinity();
  if (magnitude > largest_bits() || (specials == UnsignedZero && bits == sign_bit())) {
    return std::copysign(std::numeric_limits<double>::quiet_NaN(), sign);
  }
  const int exponent = static_cast<int>(magnitude >> mantissa_bits);
  if (is_exponent_only()) return std::ldexp(1.0, exponent - bias);
  const uint64_t hidden_bit = uint64_t{1} << mantissa_bits;
  const uint64_t significand = (magnitude & (hidden_bit - 1)) | (exponent > 0 ? hidden_bit : 0);
  return sign * std::ldexp(static_cast<double>(significand), std::max(exponent, 1) - bias - mantissa_bits);
}

uint64_t FloatFormat::encode(double value) const {
  if (is_exponent_only()) {
    if (!(value > 0) || std::isinf(value)) return nan_bits();
    const int exponent = std::ilogb(value);
    const int nearest = exponent + (std::ldexp(value, -exponent) >= 1.5 ? 1 : 0);
    return std::clamp<int64_t>(nearest + bias, 0, static_cast<int64_t>(nan_bits()));
  }
  const uint64_t sign = std::signbit(value) ? sign_bit() : 0;
  if (std::isnan(value)) return sign | nan_bits();
  if (std::isinf(value)) return sign | overflow_bits();

  // Counting in units of the last place makes a carry out of the mantissa raise the exponent by itself.
  const int exponent = std::max(value == 0 ? -bias : std::ilogb(value), 1 - bias);
  const auto units = static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), mantissa_bits - exponent)));
  const uint64_t magnitude = (static_cast<uint64_t>(exponent + bias - 1) << mantissa_bits) + units;
  if (magnitude > largest_bits()) return sign | overflow_bits();
  return magnitude == 0 && specials == UnsignedZero ? 0 : sign | magnitude;
}

}  // namespace ferrule
