#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "base/error.h"
#include "base/tensor.h"

/// A hash table that the compiler builds and the runtime searches. It lies among the weights of .frl files, so neither
/// the hash nor the probing may ever change.
namespace ferrule {

/// Austin Appleby's MurmurHash3, in its 32-bit form.
inline uint32_t murmur_hash(std::string_view bytes, uint32_t seed) {
  const auto scrambled = [](uint32_t word) { return std::rotl(word * 0xcc9e2d51U, 15) * 0x1b873593U; };
  uint32_t hash = seed;
  size_t at = 0;
  for (uint32_t word = 0; at + sizeof word <= bytes.size(); at += sizeof word) {
    std::memcpy(&word, &bytes[at], sizeof word);
    hash = std::rotl(hash ^ scrambled(word), 13) * 5 + 0xe6546b64U;
  }
  uint32_t tail = 0;
  for (size_t i = bytes.size(); i > at; --i) tail = (tail << 8) | static_cast<uint8_t>(bytes[i - 1]);
  hash ^= scrambled(tail) ^ static_cast<uint32_t>(bytes.size());
  hash = (hash ^ (hash >> 16)) * 0x85ebca6bU;
  hash = (hash ^ (hash >> 13)) * 0xc2b2ae35U;
  return hash ^ (hash >> 16);
}

/// The text of a string, or the bytes of a number.
inline std::string_view element_bytes(const Tensor& tensor, int64_t i) {
  if (tensor.dtype() == DType::String) return tensor.string_at(i);
  const size_t bytes = bytes_of(tensor.dtype());
  return {reinterpret_cast<const char*>(tensor.data()) + i * bytes, bytes};
}

/// A slot holds a position in `keys`, or their number if it is free. There are a power of two slots, probed linearly.
/// Returns the one that has `key`, or else the free one where it belongs.
inline size_t find_slot(std::span<const int32_t> slots, const Tensor& keys, std::string_view key) {
  const size_t first = murmur_hash(key, 0);
  for (size_t probe = 0; probe < slots.size(); ++probe) {
    const size_t slot = (first + probe) & (slots.size() - 1);
    const int64_t position = slots[slot];
    if (position < 0 || position >= keys.size() || element_bytes(keys, position) == key) return slot;
  }
  throw input_error("the hash table has no free slot");
}

}  // namespace ferrule
