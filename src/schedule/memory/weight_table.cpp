#include "schedule/memory/weight_table.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/tasks.h"
#include "os/cancellation.h"
#include "os/pages.h"

namespace ferrule {
namespace {

/// Packing this much takes several times as long as starting a thread.
constexpr int64_t bytes_per_thread = 2 << 20;
/// Weights that only start alike are not all compared with each other.
constexpr int most_comparisons = 4;

/// Enough to tell most weights apart without reading them whole.
size_t fingerprint(const Tensor& tensor) {
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
  return std::hash<std::string_view>()(bytes.substr(0, 1024));
}

/// As with Tensor::allocate, there is always some to spare at the end.
int64_t room_for(const Weight& weight) {
  constexpr auto line = static_cast<int64_t>(buffer_alignment);
  return (weight.bytes / line + 1) * line;
}

/// The tensor may outlive the others, since the variants of a model share the weights that they have in common.
Tensor packed(Weight weight, const std::shared_ptr<std::byte>& region, int64_t offset) {
  if (weight.source.dtype() == DType::String && !weight.pack) return weight.source.copy();
  const std::span<std::byte> place(region.get() + offset, weight.bytes);
  if (weight.pack) {
    weight.pack(weight.source, place.data());
  } else {
    copy_releasing_pages(weight.source, place.data());
  }
  release_pages(std::move(weight.source));
  return {DType::U8, {weight.bytes}, place.data(), own_pages(place, region)};
}

}  // namespace

int64_t WeightTable::add(Weight weight, Side side) {
  const Tensor& source = weight.source;
  Key key{fingerprint(source), source.dtype(), source.shape(), weight.layout, side};
  int comparisons = 0;
  for (auto [entry, end] = positions_.equal_range(key); entry != end; ++entry) {
    const Tensor& known = weights_[entry->second].source;
    if (known.data() == source.data()) return entry->second;
    if (++comparisons > most_comparisons || known != source) continue;
    release_pages(std::move(weight.source));
    return entry->second;
  }
  positions_.emplace(std::move(key), std::ssize(weights_));
  if (side == Side::Device) device_positions_.push_back(weights_.size());
  weights_.push_back(std::move(weight));
  return std::ssize(weights_) - 1;
}

std::vector<Tensor> WeightTable::pack(int threads, FunctionRef<void()> first) && {
  std::vector<int64_t> offsets{0};
  for (const Weight& weight : weights_) offsets.push_back(offsets.back() + room_for(weight));
  const std::shared_ptr<std::byte> region = allocate_pages(offsets.back());

  std::vector<Tensor> tensors(weights_.size());
  const auto useful_threads = static_cast<int>(std::min<int64_t>(threads, 1 + offsets.back() / bytes_per_thread));
  const auto pack_one = [&](size_t i, int /*thread*/) {
    cancellation_point();
    tensors[i] = packed(std::exchange(weights_[i], {}), region, offsets[i]);
  };
  for_each_task(tensors.size(), useful_threads, pack_one, first);
  return tensors;
}

}  // namespace ferrule
