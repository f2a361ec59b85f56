#include "runtime/arena.h"

#include <algorithm>

#include "base/error.h"
#include "base/tensor.h"

namespace ferrule::runtime {

std::byte* Block::extend(size_t bytes) {
  if (bytes + spare_bytes <= capacity_) return data();
  Block larger;
  std::copy_n(data(), capacity_, larger.reserve(std::max(bytes, 2 * capacity_)));
  *this = std::move(larger);
  return data();
}

void Block::grow(size_t bytes) {
  // A block that has grown once is likely to again, as with a key/value cache that gains a row in each run.
  const size_t headroom = memory_ ? bytes / 8 : 0;
  const size_t capacity = (bytes + headroom + spare_bytes + buffer_alignment - 1) / buffer_alignment * buffer_alignment;
  memory_.reset();
  memory_.reset(static_cast<std::byte*>(std::aligned_alloc(buffer_alignment, capacity)));
  capacity_ = memory_ ? capacity : 0;
  if (!memory_) throw resource_error("could not allocate {} bytes", bytes);
}

}  // namespace ferrule::runtime
