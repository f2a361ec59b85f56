#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ferrule {

/// Element types. Those narrower than a byte take a whole byte in memory, in its low bits (signed ones sign-extended).
/// Generated code and artifacts hold these numbers, so new types go at the end.
// clang-format off
enum class DType : uint8_t {
  Bool,
  I2, I4, I8, I16, I32, I64,
  U2, U4, U8, U16, U32, U64,
  F4E2M1, F6E2M3, F6E3M2, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0,
  F16, BF16, F32, F64,
  String,  ///< The address of an immutable std::string that something else keeps alive.
  Handle,  ///< Any other address.
};
// clang-format on

/// The short name used in program text: "f32", "bool".
std::string_view name_of(DType dtype);
/// The name that users know from NumPy and ml_dtypes: "float32", "bfloat16".
std::string_view long_name_of(DType dtype);
/// Accepts either name.
std::optional<DType> dtype_named(std::string_view name);

int bits_of(DType dtype);
inline int bytes_of(DType dtype) { return (bits_of(dtype) + 7) / 8; }

constexpr bool is_signed(DType dtype) { return dtype >= DType::I2 && dtype <= DType::I64; }
constexpr bool is_unsigned(DType dtype) { return dtype >= DType::U2 && dtype <= DType::U64; }
constexpr bool is_integer(DType dtype) { return is_signed(dtype) || is_unsigned(dtype); }
constexpr bool is_float(DType dtype) { return dtype >= DType::F4E2M1 && dtype <= DType::F64; }
constexpr bool is_address(DType dtype) { return dtype == DType::String || dtype == DType::Handle; }
/// A float type whose arithmetic is done in float32 and then rounded.
constexpr bool is_narrow_float(DType dtype) { return dtype >= DType::F4E2M1 && dtype <= DType::BF16; }

/// The range of an integer or bool type. That of uint64 is cut to what int64 holds.
int64_t lowest_integer(DType dtype);
/// Whether the types are the same, or are integers of which `wide` has the whole range of `narrow`.
bool holds_all_of(DType wide, DType narrow);
int64_t highest_integer(DType dtype);

}  // namespace ferrule
