#include "runtime/library/elements.h"

#include <utf8cpp/utf8.h>

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "runtime/execution/calling_run.h"

namespace ferrule::runtime {
namespace {

constexpr uint64_t sign_bit = uint64_t{1} << 63;

uint64_t key_of(Scalar value) {
  if (is_float(value.dtype())) return sort_key(value.real());
  return is_signed(value.dtype()) ? value.bits() ^ sign_bit : value.bits();
}

template <typename Key>
std::vector<int64_t> find_each(const std::vector<Key>& keys, const std::vector<Key>& wanted) {
  claim_memory(std::ssize(keys), sizeof(Key) + 4 * sizeof(int64_t));
  claim_memory(std::ssize(wanted), 2 * sizeof(int64_t));
  Progress progress;
  std::unordered_map<Key, int64_t> positions(keys.size());
  for (int64_t i = 0; i < std::ssize(keys); ++i, progress.add()) positions[keys[i]] = i;
  std::vector<int64_t> found;
  found.reserve(wanted.size());
  for (const Key& key : wanted) {
    progress.add();
    const auto entry = positions.find(key);
    found.push_back(entry == positions.end() ? std::ssize(keys) : entry->second);
  }
  return found;
}

bool is_ascii(const auto& text) {
  return std::ranges::all_of(text, [](auto character) { return static_cast<uint32_t>(character) < 128; });
}

}  // namespace

Tensor expect(const Tensor& tensor, DType dtype, int64_t rank) {
  if (tensor.dtype() != dtype) {
    throw input_error("expected a tensor of {}, not of {}", long_name_of(dtype), long_name_of(tensor.dtype()));
  }
  if (rank >= 0 && std::ssize(tensor.shape()) != rank) {
    throw input_error("expected a tensor of rank {}, not {}", rank, tensor.shape().size());
  }
  return tensor;
}

std::vector<std::string_view> strings_of(const Tensor& tensor) {
  claim_memory(expect(tensor, DType::String).size(), sizeof(std::string_view));
  std::vector<std::string_view> strings(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) strings[i] = tensor.string_at(i);
  return strings;
}

const std::string& only_string(const Tensor& tensor) { return expect(tensor, DType::String, 0).string_at(0); }

Tensor padded_rows(std::vector<int64_t> shape, std::vector<std::vector<std::string>> rows, int64_t width,
                   const std::string& padding) {
  claim_memory(std::ssize(rows) * width, 2 * (bytes_for_each_string + std::ssize(padding)));
  std::vector<std::string> strings;
  strings.reserve(rows.size() * width);
  for (std::vector<std::string>& row : rows) {
    check_for_stop();
    const size_t end = strings.size() + width;
    std::move(row.begin(), row.begin() + std::min(width, std::ssize(row)), std::back_inserter(strings));
    strings.resize(end, padding);
  }
  shape.push_back(width);
  return Tensor::of_strings(std::move(shape), std::move(strings));
}

std::vector<uint64_t> sort_keys(const Tensor& tensor) {
  claim_memory(tensor.size(), sizeof(uint64_t));
  std::vector<uint64_t> keys(tensor.size());
  Progress progress;
  if (tensor.dtype() == DType::String) {
    const std::vector<std::string_view> strings = strings_of(tensor);
    std::vector<std::string_view> sorted = strings;
    const auto is_less = progress.counting(std::less());
    std::ranges::sort(sorted, is_less);
    for (size_t i = 0; i < keys.size(); ++i) {
      keys[i] = std::ranges::lower_bound(sorted, strings[i], is_less) - sorted.begin();
    }
  } else if (tensor.dtype() == DType::F32) {
    for (int64_t i = 0; i < tensor.size(); ++i) keys[i] = sort_key(tensor.get<float>(i));
  } else if (tensor.dtype() == DType::F64) {
    std::ranges::transform(doubles_of(tensor), keys.begin(), sort_key);
  } else if (tensor.dtype() == DType::I32) {
    for (int64_t i = 0; i < tensor.size(); ++i) keys[i] = int64_t{tensor.get<int32_t>(i)} ^ sign_bit;
  } else {
    for (int64_t i = 0; i < tensor.size(); ++i, progress.add()) keys[i] = key_of(tensor.at(i));
  }
  return keys;
}

std::vector<int64_t> find_in(const Tensor& keys, const Tensor& x) {
  expect(x, keys.dtype());
  if (keys.dtype() == DType::String) return find_each(strings_of(keys), strings_of(x));
  return find_each(sort_keys(keys), sort_keys(x));
}

std::wstring decode_utf8(std::string_view text) {
  if (is_ascii(text)) return {text.begin(), text.end()};
  if (!utf8::is_valid(text)) throw input_error("a string is not valid UTF-8");
  std::wstring decoded;
  utf8::unchecked::utf8to32(text.begin(), text.end(), std::back_inserter(decoded));
  return decoded;
}

std::string encode_utf8(std::wstring_view text) {
  if (is_ascii(text)) return {text.begin(), text.end()};
  std::string encoded;
  utf8::unchecked::utf32to8(text.begin(), text.end(), std::back_inserter(encoded));
  return encoded;
}

}  // namespace ferrule::runtime
