#include "schedule/weight_table.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

namespace ferrule {
namespace {

/// Packing this much takes several times as long as starting a thread.
constexpr int64_t bytes_per_thread = 2 << 20;

/// Whether Tensor::allocate made it. Anything else may be a view of the model's file, or of its caller's memory.
bool owns_aligned_memory(const Tensor& tensor) {
  return tensor.owner().get() == tensor.data() && reinterpret_cast<uintptr_t>(tensor.data()) % buffer_alignment == 0;
}

Tensor packed(const Weight& weight) {
  const Tensor tensor = weight.pack ? weight.pack(weight.source) : weight.source;
  return owns_aligned_memory(tensor) ? tensor : tensor.copy();
}

}  // namespace

int64_t WeightTable::add(Weight weight) {
  const Tensor& source = weight.source;
  const auto [entry, is_new] =
      positions_.try_emplace({source.data(), source.dtype(), source.shape(), weight.layout}, std::ssize(weights_));
  if (is_new) weights_.push_back(std::move(weight));
  return entry->second;
}

std::vector<Tensor> WeightTable::pack(int threads) && {
  int64_t bytes = 0;
  for (const Weight& weight : weights_) bytes += static_cast<int64_t>(weight.source.bytes());

  std::vector<Tensor> tensors(weights_.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    // Each source is let go at once, in case nothing else holds it.
    for (size_t i = next++; i < tensors.size(); i = next++) tensors[i] = packed(std::exchange(weights_[i], {}));
  };
  std::vector<std::future<void>> helpers;
  for (int64_t i = 1; i < std::min<int64_t>(threads, bytes / bytes_per_thread); ++i)
    helpers.push_back(std::async(work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return tensors;
}

}  // namespace ferrule
