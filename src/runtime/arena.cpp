#include "runtime/arena.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/pages.h"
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
  memory_.reset(static_cast<std::byte*>(std::aligned_alloc(buffer_alignment, capacity)), std::free);
  capacity_ = memory_ ? capacity : 0;
  if (!memory_) throw resource_error("could not allocate {} bytes", bytes);
}

void Arena::settle() {
  constexpr size_t least_worth_moving = 512 << 10;
  size_t bytes = 0;
  for (const Block& slot : slots_) bytes += slot.capacity_;
  if (bytes == settled_bytes_ || bytes < least_worth_moving) return;

  const std::shared_ptr<std::byte> region = allocate_pages(bytes);
  settled_bytes_ = 0;
  for (Block& slot : slots_) {
    discard_pages({slot.data(), slot.capacity_});  // The allocator would keep them.
    slot.memory_ = std::shared_ptr<std::byte>(region, region.get() + settled_bytes_);
    settled_bytes_ += slot.capacity_;
  }
}

}  // namespace ferrule::runtime
