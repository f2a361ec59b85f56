#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace ferrule {

/// One number of any element type. Two scalars are equal when their types and bits are, so NaN equals itself.
class Scalar {
 public:
  Scalar() = default;
  /// These convert as `cast` does.
  static Scalar of_integer(DType dtype, int64_t value) { return from_bits(DType::I64, value).cast(dtype); }
  static Scalar of_real(DType dtype, double value);
  /// Keeps as many low bits as the type has.
  static Scalar from_bits(DType dtype, uint64_t bits);
  /// The address need not be aligned.
  static Scalar load(DType dtype, const void* address);
  void store(void* address) const;

  DType dtype() const { return dtype_; }
  /// Sign-extended for signed integers.
  uint64_t bits() const { return bits_; }
  int64_t integer() const { return static_cast<int64_t>(cast(DType::I64).bits_); }
  double real() const;

  /// The one definition of a cast, which generated code follows bit for bit.
  /// - To bool: whether the value is not zero.
  /// - Integer to integer: wraps.
  /// - Float to integer: truncates toward zero and saturates; NaN gives 0.
  /// - To float: rounds once, to the nearest even. Overflow gives infinity, or NaN in a type with no infinity, or the
  ///   largest value in a type with neither.
  Scalar cast(DType dtype) const;

  bool operator==(const Scalar&) const = default;

 private:
  DType dtype_ = DType::I64;
  uint64_t bits_ = 0;
};

}  // namespace ferrule
