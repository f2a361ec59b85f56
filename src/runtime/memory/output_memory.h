#pragma once

#include <memory>
#include <vector>

#include "base/tensor.h"

namespace ferrule::runtime {

/// Makes the tensors for one output of a model. A large one's memory comes back here when its last owner lets go, on
/// any thread, and serves the next. Left to the allocator it would go back to the system, and each run would pay to
/// fault it in again.
class OutputMemory {
 public:
  Tensor allocate(DType dtype, std::vector<int64_t> shape);
  /// The most that may be waiting here.
  size_t capacity() const { return capacity_; }

 private:
  struct Spare;

  std::shared_ptr<Spare> spare_;
  size_t capacity_ = 0;
};

}  // namespace ferrule::runtime
