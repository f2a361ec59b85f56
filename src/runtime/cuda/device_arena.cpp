#include "runtime/cuda/device_arena.h"

#include <algorithm>

#include "os/guard_pages.h"

namespace ferrule::cuda {
namespace {

constexpr std::string_view purpose = "the values of a run";

}  // namespace

std::byte* DeviceArena::extend(size_t number, size_t kept_bytes, size_t bytes) {
  if (number >= slots_.size()) slots_.resize(number + 1);
  Slot& slot = slots_[number];
  if (demand_ != nullptr && bytes > slot.claimed) demand_->add(static_cast<int64_t>(bytes - slot.claimed));
  slot.claimed = std::max(slot.claimed, bytes);
  // With guard pages each value has an allocation of just its size, so that a checker sees where it ends.
  const bool fits = has_guard_pages() ? bytes == slot.capacity : bytes <= slot.capacity;
  if (!fits || !slot.memory) grow(slot, kept_bytes, bytes);
  return slot.memory.get();
}

void DeviceArena::grow(Slot& slot, size_t kept_bytes, size_t bytes) {
  has_grown_ = true;
  queue_.graphs().clear();
  queue_.graphs().pause();  // Any that this run made would go when the slots are gathered.

  // A slot that has grown once is likely to again. One that is extended doubles, so that many steps take linear time.
  const size_t headroom = kept_bytes > 0 ? bytes : slot.memory ? bytes / 8 : 0;
  size_t capacity = has_guard_pages() ? bytes : room_for(bytes + headroom);
  DeviceMemory old = std::move(slot.memory);
  slot.capacity = 0;
  try {
    slot.memory = allocate(capacity, purpose);
  } catch (const Error&) {
    // It may yet fit, with no headroom and without the memory that slots have left.
    queue_.wait();
    if (kept_bytes == 0) old.reset();
    capacity = room_for(bytes);
    slot.memory = allocate(capacity, purpose);
  }
  slot.capacity = capacity;
  queue_.copy(slot.memory.get(), old.get(), kept_bytes);
  queue_.hold(std::move(old));
}

void DeviceArena::settle() {
  needed_bytes_ = 0;
  for (Slot& slot : slots_) needed_bytes_ += std::exchange(slot.claimed, 0);
  if (std::exchange(has_grown_, false) && !has_guard_pages()) gather();
}

void DeviceArena::gather() try {
  for (Slot& slot : slots_) slot.memory.reset();
  const DeviceMemory whole = allocate(capacity(), purpose);
  size_t offset = 0;
  for (Slot& slot : slots_) {
    if (slot.capacity > 0) slot.memory = DeviceMemory(whole, whole.get() + offset);
    offset += slot.capacity;
  }
} catch (const Error&) {
  slots_.clear();  // Something else has just taken the memory. That is no reason to fail a run that has finished.
}

size_t DeviceArena::capacity() const {
  size_t bytes = 0;
  for (const Slot& slot : slots_) bytes += slot.capacity;
  return bytes;
}

DeviceMemory DeviceArena::owner_of(const std::byte* address) const {
  for (const Slot& slot : slots_) {
    if (slot.memory.get() <= address && address < slot.memory.get() + slot.capacity) return slot.memory;
  }
  return nullptr;
}

}  // namespace ferrule::cuda
