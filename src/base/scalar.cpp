#include "base/scalar.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/float_format.h"

namespace ferrule {
namespace {

uint64_t saturate_to_integer(DType dtype, double value) {
  if (std::isnan(value)) return 0;
  if (dtype == DType::U64) {
    if (value >= 0x1p64) return std::numeric_limits<uint64_t>::max();
    return value <= 0 ? 0 : static_cast<uint64_t>(value);
  }
  if (value <= static_cast<double>(lowest_integer(dtype))) return lowest_integer(dtype);
  if (value >= static_cast<double>(highest_integer(dtype))) return highest_integer(dtype);
  return static_cast<int64_t>(value);
}

}  // namespace

Scalar Scalar::from_bits(DType dtype, uint64_t bits) {
  const int spare = 64 - bits_of(dtype);
  Scalar scalar;
  scalar.dtype_ = dtype;
  scalar.bits_ = is_signed(dtype) ? static_cast<int64_t>(bits << spare) >> spare : bits << spare >> spare;
  return scalar;
}

Scalar Scalar::of_real(DType dtype, double value) {
  if (dtype == DType::F64) return from_bits(dtype, std::bit_cast<uint64_t>(value));
  if (dtype == DType::F32) return from_bits(dtype, std::bit_cast<uint32_t>(static_cast<float>(value)));
  if (dtype == DType::Bool) return from_bits(dtype, value != 0);
  return from_bits(dtype, is_float(dtype) ? format_of(dtype).encode(value) : saturate_to_integer(dtype, value));
}

Scalar Scalar::load(DType dtype, const void* address) {
  static_assert(std::endian::native == std::endian::little);
  uint64_t bits = 0;
  std::memcpy(&bits, address, bytes_of(dtype));
  return from_bits(dtype, dtype == DType::Bool ? bits != 0 : bits);
}

void Scalar::store(void* address) const { std::memcpy(address, &bits_, bytes_of(dtype_)); }

double Scalar::real() const {
  if (dtype_ == DType::F64) return std::bit_cast<double>(bits_);
  if (dtype_ == DType::F32) return std::bit_cast<float>(static_cast<uint32_t>(bits_));
  if (is_float(dtype_)) return format_of(dtype_).decode(bits_);
  return is_signed(dtype_) ? static_cast<double>(static_cast<int64_t>(bits_)) : static_cast<double>(bits_);
}

Scalar Scalar::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  if (is_float(dtype_)) return of_real(dtype, real());
  if (dtype == DType::F32) {  // Not through double, which would round a 64-bit integer twice.
    return of_real(dtype,
                   is_signed(dtype_) ? static_cast<float>(static_cast<int64_t>(bits_)) : static_cast<float>(bits_));
  }
  if (is_float(dtype) || dtype == DType::Bool) return of_real(dtype, real());
  return from_bits(dtype, bits_);
}

}  // namespace ferrule
