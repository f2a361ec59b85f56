#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "base/tensor.h"
#include "runtime/cuda/memory.h"

namespace ferrule::cuda {

/// Makes the outputs that stay on the device. Their memory comes back here when its last owner lets go, on any thread.
///
/// That owner may have left work in a stream of its own that still reads the memory, and DLPack does not say which. So
/// memory serves again only after a wait for the whole device, and enough is gathered first to make such waits rare.
class OutputPool : public std::enable_shared_from_this<OutputPool> {
 public:
  explicit OutputPool(size_t outputs_per_run);
  ~OutputPool();

  /// The context must be current.
  Tensor make(DType dtype, std::vector<int64_t> shape);

 private:
  struct Block {
    DeviceMemory memory;
    size_t capacity = 0;
    uint64_t return_number = 0;
  };

  /// An empty block if none suits.
  Block reuse(size_t bytes);
  void take_back(Block block);
  void free_idle();

  size_t outputs_per_run_;
  std::mutex mutex_;
  std::deque<Block> idle_;  ///< In the order in which they came back.
  size_t idle_bytes_ = 0;
  uint64_t return_count_ = 0;
  uint64_t waited_for_ = 0;  ///< No stream uses the blocks whose number is at most this.
};

}  // namespace ferrule::cuda
