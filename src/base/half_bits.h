#pragma once

#include <bit>
#include <cstdint>

/// Conversions for loops over weights, which `Scalar::cast` is too slow for. They have no branches, so that such loops
/// are done in vectors.
namespace ferrule {

inline float from_bfloat16_bits(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float from_float16_bits(uint16_t bits) {
  constexpr uint32_t float16_infinity = 0x7c00;
  constexpr uint32_t smallest_normal = 0x0400;
  const uint32_t magnitude = bits & 0x7fffU;
  const uint32_t normal = (magnitude << 13) + ((magnitude >= float16_infinity ? 255U - 31 : 127U - 15) << 23);
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  return std::bit_cast<float>((magnitude < smallest_normal ? subnormal : normal) | ((bits & 0x8000U) << 16));
}

/// To the nearest, with ties to even.
inline uint16_t to_bfloat16_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return static_cast<uint16_t>((is_nan ? bits | 0x00400000U : bits + 0x7fffU + ((bits >> 16) & 1)) >> 16);
}

}  // namespace ferrule
