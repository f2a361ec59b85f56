#pragma once

#include <unordered_map>

#include "runtime/bundle.h"

namespace ferrule::runtime {

/// Keeps one of each weight, so that the variants and targets of a model share those that they have in common.
class DistinctWeights {
 public:
  /// Takes note of a weight without comparing it with any other.
  void add(const Tensor& weight);
  /// The first weight met that equals this one, which may be itself.
  const Tensor& first_like(const Tensor& weight);
  /// Replaces each weight of the builds by the first like it.
  void share(Builds& builds);

 private:
  std::unordered_multimap<size_t, Tensor> by_fingerprint_;
};

}  // namespace ferrule::runtime
