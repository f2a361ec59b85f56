#pragma once

#include <map>
#include <tuple>

#include "schedule/kernel.h"

namespace ferrule {

/// The weights of a model, each constant once in each layout that is asked for.
class WeightTable {
 public:
  /// Its position among the weights.
  int64_t add(Weight weight);
  /// Lays the weights out, in memory of their own, on up to `threads` threads.
  std::vector<Tensor> pack(int threads) &&;

 private:
  using Key = std::tuple<const std::byte*, DType, std::vector<int64_t>, std::string>;

  std::map<Key, int64_t> positions_;
  std::vector<Weight> weights_;
};

}  // namespace ferrule
