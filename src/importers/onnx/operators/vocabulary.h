#pragma once

#include "graph/builder.h"

namespace ferrule::onnx {

/// Keys that are known when compiling. They are indexed then, so that a run builds no table.
/// A repeated key is found at its last position. Among floats the two zeros are equal, and so are all NaNs.
class Vocabulary {
 public:
  explicit Vocabulary(const Tensor& keys);

  int64_t size() const { return keys_.size(); }
  /// For each element of `x`, the position of the equal key, or `size()` if there is none.
  Value positions_of(Value x) const;
  /// The same for the keys themselves, which differs from 0, 1, 2 and so on only where they repeat.
  std::vector<int64_t> own_positions() const;

 private:
  Value positions_in_range(Value x) const;

  DType dtype_;
  Tensor keys_;   ///< Strings, or int64 words that are equal where the numbers are.
  Tensor slots_;  ///< See base/hash_index.h.
};

}  // namespace ferrule::onnx
