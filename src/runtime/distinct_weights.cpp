#include "runtime/distinct_weights.h"

#include <algorithm>
#include <string_view>

namespace ferrule::runtime {
namespace {

/// Enough to tell most weights apart without reading them whole.
size_t fingerprint(const Tensor& tensor) {
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
  return std::hash<std::string_view>()(bytes.substr(0, 256)) ^ bytes.size();
}

bool are_alike(const Tensor& a, const Tensor& b) {
  return (a.data() == b.data() && a.dtype() == b.dtype() && a.shape() == b.shape()) || a == b;
}

}  // namespace

void DistinctWeights::add(const Tensor& weight) { by_fingerprint_.emplace(fingerprint(weight), weight); }

const Tensor& DistinctWeights::first_like(const Tensor& weight) {
  const size_t key = fingerprint(weight);
  const auto [first, last] = by_fingerprint_.equal_range(key);
  const auto found = std::find_if(first, last, [&](const auto& entry) { return are_alike(entry.second, weight); });
  return (found != last ? found : by_fingerprint_.emplace(key, weight))->second;
}

void DistinctWeights::share(Builds& builds) {
  for (Artifact& build : builds) {
    for (Tensor& weight : build.weights) weight = first_like(weight);
  }
}

}  // namespace ferrule::runtime
