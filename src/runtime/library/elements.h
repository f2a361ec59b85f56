#pragma once

#include <bit>
#include <cmath>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/tensor.h"

/// Checked views of arguments. The library is in the registry, so its callers are not only generated code.
namespace ferrule::runtime {

/// Returns `tensor`, after throwing an input error unless it has the type and, if one is given, the rank.
Tensor expect(const Tensor& tensor, DType dtype, int64_t rank = -1);

template <typename T>
std::span<const T> elements(const Tensor& tensor, DType dtype) {
  return {reinterpret_cast<const T*>(expect(tensor, dtype).data()), static_cast<size_t>(tensor.size())};
}
inline std::span<const int64_t> integers_of(const Tensor& tensor) { return elements<int64_t>(tensor, DType::I64); }
inline std::span<const double> doubles_of(const Tensor& tensor) { return elements<double>(tensor, DType::F64); }
std::vector<std::string_view> strings_of(const Tensor& tensor);
/// The text of a tensor that has one string.
const std::string& only_string(const Tensor& tensor);

/// In a tensor, beside its characters.
inline constexpr int64_t bytes_for_each_string = sizeof(std::string) + sizeof(void*);
/// A row for each element of `shape` along a new last axis, cut or padded to `width`.
Tensor padded_rows(std::vector<int64_t> shape, std::vector<std::vector<std::string>> rows, int64_t width,
                   const std::string& padding);

/// A word that compares as the number does. The two zeros are equal, and so are all NaNs, which come after every
/// number.
inline uint64_t sort_key(double value) {
  const auto bits = std::bit_cast<int64_t>(value + 0.0);
  return std::isnan(value) ? UINT64_MAX : bits ^ ((bits >> 63) | INT64_MIN);
}
/// The same for each element of any type. Words of strings are comparable within one call only.
std::vector<uint64_t> sort_keys(const Tensor& tensor);
/// For each element of `x`, the position of the last equal one in `keys`, or the size of `keys` if there is none.
std::vector<int64_t> find_in(const Tensor& keys, const Tensor& x);

/// One character for each code point. A byte that is no part of valid UTF-8 is an input error.
std::wstring decode_utf8(std::string_view text);
std::string encode_utf8(std::wstring_view text);

}  // namespace ferrule::runtime
