#include "importers/onnx/operators/vocabulary.h"

#include <algorithm>
#include <cmath>

#include "base/hash_index.h"
#include "importers/onnx/operators/building_blocks.h"
#include "ops/indexing.h"
#include "ops/library.h"

namespace ferrule::onnx {
namespace {

/// No other float64 has these bits.
constexpr int64_t word_for_nan = -1;

Tensor words_of(const Tensor& numbers) {
  std::vector<int64_t> words(numbers.size());
  for (int64_t i = 0; i < numbers.size(); ++i) {
    const Scalar number = numbers.at(i);
    const int64_t bits = is_float(number.dtype()) ? std::bit_cast<int64_t>(number.real() + 0.0) : number.integer();
    words[i] = std::isnan(number.real()) ? word_for_nan : bits;
  }
  return Tensor::of_integers(words);
}

Value words_of(Value x) {
  if (!is_float(x.dtype())) return ops::cast(x, DType::I64);
  x = ops::cast(x, DType::F64);
  return ops::select(is_nan(x), word_for_nan, ops::select(ops::equal(x, 0.0), 0, ops::bitcast(x, DType::I64)));
}

std::span<int32_t> slots_in(const Tensor& table) {
  return {table.mutable_data<int32_t>(), static_cast<size_t>(table.size())};
}

}  // namespace

Vocabulary::Vocabulary(const Tensor& keys)
    : dtype_(keys.dtype()), keys_(dtype_ == DType::String ? keys : words_of(keys)) {
  if (size() > INT32_MAX) throw unsupported_error("it has more than {} keys", INT32_MAX);
  slots_ = Tensor::allocate(DType::I32, {static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * size() + 1))});
  const std::span<int32_t> slots = slots_in(slots_);
  std::ranges::fill(slots, size());
  for (int32_t i = 0; i < size(); ++i) slots[find_slot(slots, keys_, element_bytes(keys_, i))] = i;
}

Value Vocabulary::positions_of(Value x) const {
  if (x.dtype() != dtype_) throw model_error("it looks up {} among {}", long_name_of(x.dtype()), long_name_of(dtype_));
  if (dtype_ != DType::String) {
    x = words_of(x);
    if (const Value positions = positions_in_range(x)) return positions;
  }
  GraphBuilder& graph = x.builder();
  return ops::call_library(graph, "library.look_up", {ops::constant(graph, keys_), ops::constant(graph, slots_), x}, {},
                           {DType::I64, x.shape()});
}

std::vector<int64_t> Vocabulary::own_positions() const {
  const std::span<int32_t> slots = slots_in(slots_);
  std::vector<int64_t> positions(size());
  for (int64_t i = 0; i < size(); ++i) positions[i] = slots[find_slot(slots, keys_, element_bytes(keys_, i))];
  return positions;
}

/// Small integers that lie close together index a table, which fuses with its neighbours. A false value for others.
Value Vocabulary::positions_in_range(Value x) const {
  constexpr int64_t most_gaps_for_each_key = 4;
  constexpr int64_t most_gaps_beside = 256;
  if (size() == 0) return {};
  const std::span words(keys_.mutable_data<int64_t>(), size());
  const auto [least, greatest] = std::ranges::minmax(words);
  if (least < INT32_MIN || greatest > INT32_MAX) return {};
  if (greatest - least > most_gaps_for_each_key * size() + most_gaps_beside) return {};
  // The entries at both ends stand for all that lies outside.
  std::vector<int64_t> table(greatest - least + 3, size());
  for (int64_t i = 0; i < size(); ++i) table[words[i] - least + 1] = i;
  const auto low = static_cast<double>(least - 1);
  const Value places = ops::clamp(x, low, static_cast<double>(greatest + 1)) - low;
  return ops::gather(ops::constant(x.builder(), Tensor::of_integers(table)), places, 0);
}

}  // namespace ferrule::onnx
