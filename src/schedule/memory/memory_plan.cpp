#include "schedule/memory/memory_plan.h"

#include <algorithm>

#include "base/tensor.h"
#include "loop/simplify.h"
#include "os/guard_pages.h"

namespace ferrule {
namespace {

// These bound the work for one value, and so keep planning linear in the size of the model.
constexpr int max_slots_considered = 32;
constexpr int max_reservations_considered = 4;

/// Below this, sizes are all alike.
constexpr int64_t small_bytes = 4096;
/// A value in a slot many times its size would keep a large value out, which then needs a new slot.
constexpr int64_t max_waste = 8;

bool fits_in(const Dim& bytes, const Dim& room) {
  if (bytes.integer() && room.integer()) return *bytes.integer() <= *room.integer();
  // A proof saves only one cheap call at run time, so a hard one is not worth looking for.
  constexpr uint32_t max_weight = 24;
  return loop::same(bytes, room) || (bytes->weight + room->weight <= max_weight && loop::can_prove(bytes <= room));
}

}  // namespace

Dim bytes_in(const TensorType& type) { return loop::simplify(product(type.shape) * bytes_of(type.dtype)); }

MemoryPlan::Slot MemoryPlan::acquire(const TensorType& type) {
  const int64_t bytes = std::clamp(loop::estimate(bytes_in(type)), small_bytes, max_tensor_bytes);
  const auto size_of = [&](Slot slot) { return slots_[slot].typical_bytes; };

  // The latest slot that is large enough; failing that, the one that has least to grow.
  auto best = free_slots_.end();
  const auto oldest = free_slots_.end() - std::min<int64_t>(std::ssize(free_slots_), max_slots_considered);
  for (auto candidate = free_slots_.end(); candidate != oldest;) {
    const int64_t size = size_of(*--candidate);
    if (size > bytes * max_waste) continue;
    if (best == free_slots_.end() || size > size_of(*best)) best = candidate;
    if (size >= bytes) break;
  }

  Slot slot = slot_count();
  if (best == free_slots_.end()) {
    slots_.emplace_back();
  } else {
    slot = *best;
    free_slots_.erase(best);
  }
  slots_[slot].holders = 1;
  slots_[slot].typical_bytes = std::max(size_of(slot), bytes);
  return slot;
}

void MemoryPlan::release(Slot slot) {
  if (--slots_[slot].holders == 0) free_slots_.push_back(slot);
}

int64_t MemoryPlan::typical_bytes() const {
  int64_t bytes = 0;
  for (const SlotState& slot : slots_) bytes += slot.typical_bytes;
  return bytes;
}

bool MemoryPlan::must_reserve(Slot slot, const TensorType& type) {
  if (has_guard_pages()) return true;  // The slot must then fit each value exactly.
  const Dim bytes = bytes_in(type);
  std::vector<Dim>& reserved = slots_[slot].reserved_bytes;
  const auto latest = std::span(reserved).last(std::min<size_t>(reserved.size(), max_reservations_considered));
  if (std::ranges::any_of(latest, [&](const Dim& room) { return fits_in(bytes, room); })) return false;
  reserved.push_back(bytes);
  reservations_.push_back(slot);
  return true;
}

void MemoryPlan::conditionally(FunctionRef<void()> plan) {
  const size_t certain = reservations_.size();
  plan();
  for (; reservations_.size() > certain; reservations_.pop_back())
    slots_[reservations_.back()].reserved_bytes.pop_back();
}

}  // namespace ferrule
