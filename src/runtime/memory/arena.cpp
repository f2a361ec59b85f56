#include "runtime/memory/arena.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/tensor.h"
#include "os/guard_pages.h"
#include "os/pages.h"

namespace ferrule::runtime {

std::byte* Block::extend(size_t bytes, Demand& demand) {
  if (bytes + spare_bytes <= capacity_) return data();
  const auto held = static_cast<int64_t>(std::min(size(), bytes));
  demand.add(held);  // For a moment there are two copies.
  Block larger;
  std::copy_n(data(), held, larger.reserve(std::max(bytes, 2 * capacity_)));
  memory_ = std::move(larger.memory_);
  capacity_ = larger.capacity_;
  guarded_bytes_ = larger.guarded_bytes_;
  demand.add(-held);
  return data();
}

void Block::grow(size_t bytes) {
  if (has_guard_pages()) {
    // With no capacity to speak of, the block comes here for every request and fits each exactly.
    if (!memory_ || bytes != guarded_bytes_) memory_ = allocate_guarded(bytes);
    guarded_bytes_ = bytes;
    return;
  }
  // A block that has grown once is likely to again, as with a key/value cache that gains a row in each run.
  const size_t headroom = memory_ ? bytes / 8 : 0;
  const size_t capacity = (bytes + headroom + spare_bytes + buffer_alignment - 1) / buffer_alignment * buffer_alignment;
  memory_.reset();
  capacity_ = 0;
  // Faulting in small pages would take as long as the rest of a first run.
  constexpr size_t least_for_own_pages = 1 << 20;
  if (capacity >= least_for_own_pages) {
    memory_ = allocate_pages(capacity);
  } else {
    memory_.reset(static_cast<std::byte*>(std::aligned_alloc(buffer_alignment, capacity)), std::free);
    if (!memory_) throw resource_error("could not allocate {} bytes", bytes);
  }
  capacity_ = capacity;
}

void Arena::settle() {
  constexpr size_t least_worth_moving = 512 << 10;
  for (Block& slot : slots_) slot.forget_claims();
  const size_t bytes = capacity();
  if (bytes == settled_bytes_ || bytes < least_worth_moving) return;

  const std::shared_ptr<std::byte> region = allocate_pages(bytes);
  settled_bytes_ = 0;
  for (Block& slot : slots_) {
    discard_pages({slot.data(), slot.capacity_});  // The allocator would keep them.
    slot.memory_ = std::shared_ptr<std::byte>(region, region.get() + settled_bytes_);
    settled_bytes_ += slot.capacity_;
  }
}

size_t Arena::capacity() const {
  size_t bytes = 0;
  for (const Block& slot : slots_) bytes += slot.capacity_;
  return bytes;
}

std::vector<std::span<const std::byte>> Arena::claimed() const {
  std::vector<std::span<const std::byte>> pieces;
  for (const Block& slot : slots_) pieces.emplace_back(slot.data(), std::min(slot.claimed_, slot.size()));
  return pieces;
}

std::shared_ptr<const void> Arena::owner_of(const std::byte* address) const {
  for (const Block& slot : slots_) {
    if (slot.data() <= address && address < slot.data() + slot.size()) return slot.memory_;
  }
  return nullptr;
}

}  // namespace ferrule::runtime
