#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"
#include "graph/type.h"
#include "schedule/fusion/fusion.h"

namespace ferrule {

/// Hands out the slots of the runtime's arena, in the order that the model runs. A slot is a block of memory that grows
/// to the largest size it is asked for, so the plan needs to know no size exactly.
class MemoryPlan {
 public:
  using Slot = int64_t;

  /// A slot that nothing else holds. One of a like size that was freed lately is still in the cache, and so is best.
  Slot acquire(const TensorType& type);
  /// A slot is free again once it has been released as often as it was acquired and shared.
  void share(Slot slot) { ++slots_[slot].holders; }
  void release(Slot slot);

  /// Whether the run must ask for room before it puts a `type` in the slot. If so, it is taken to do that now.
  bool must_reserve(Slot slot, const TensorType& type);
  /// For code that may not run: afterwards, the room that it has reserved is not counted on.
  void conditionally(FunctionRef<void()> plan);

  int64_t slot_count() const { return std::ssize(slots_); }
  /// Of all the slots together.
  int64_t typical_bytes() const;

 private:
  struct SlotState {
    int holders = 0;
    int64_t typical_bytes = 0;
    std::vector<Dim> reserved_bytes;
  };

  std::vector<SlotState> slots_;
  std::vector<Slot> free_slots_;    ///< The last was freed last.
  std::vector<Slot> reservations_;  ///< The slot of each entry of a `reserved_bytes`, in order.
};

/// The size of a tensor in memory.
Dim bytes_in(const TensorType& type);

/// For each group of a region, the values made by its groups that nothing needs once that group has run. One more
/// entry, at the end, has those that are the region's results.
std::vector<Values> last_uses(const Region& region, std::span<const Group> groups);

}  // namespace ferrule
