#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace ferrule {

/// The bit layout of a floating-point type: sign, exponent, mantissa.
struct FloatFormat {
  enum class Specials : uint8_t {
    Ieee,          ///< The top exponent holds infinity and the NaNs.
    NanOnly,       ///< All ones after the sign is NaN.
    UnsignedZero,  ///< The pattern of negative zero is the only NaN.
    None,
  };

  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  /// A format with no mantissa holds positive powers of two only: it has no sign, zero or subnormal values.
  bool is_exponent_only() const { return mantissa_bits == 0; }
  uint64_t sign_bit() const { return uint64_t{1} << (exponent_bits + mantissa_bits); }
  uint64_t largest_bits() const;
  uint64_t nan_bits() const;
  /// What a positive value past the largest becomes.
  uint64_t overflow_bits() const;
  double largest() const { return decode(largest_bits()); }

  double decode(uint64_t bits) const;
  /// Rounds to the nearest value, ties to even.
  uint64_t encode(double value) const;
};

FloatFormat format_of(DType dtype);

}  // namespace ferrule
