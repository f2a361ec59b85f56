#pragma once

#include "runtime/cuda/queue.h"
#include "runtime/memory/memory_budget.h"

namespace ferrule::cuda {

/// The device's memory for a run's values: numbered slots, which keep their room from one run to the next. A slot that
/// must grow moves, and its old memory lasts until the queue's work is done.
class DeviceArena {
 public:
  /// What a run asks for is added to `demand`, unless that is null.
  DeviceArena(Queue& queue, runtime::Demand* demand) : queue_(queue), demand_(demand) {}

  /// Room for `bytes`. What the slot held is lost.
  std::byte* reserve(size_t slot, size_t bytes) { return extend(slot, 0, bytes); }
  /// Room for `bytes`, starting with the first `kept_bytes` that the slot holds.
  std::byte* extend(size_t slot, size_t kept_bytes, size_t bytes);
  /// For when a run's work is done. If any slot has grown, they all move to one allocation.
  void settle();

  size_t capacity() const;
  /// By the last run that was settled.
  size_t needed_bytes() const { return needed_bytes_; }
  /// What keeps the slot around `address` in memory, or null if it is in none.
  DeviceMemory owner_of(const std::byte* address) const;

 private:
  struct Slot {
    DeviceMemory memory;
    size_t capacity = 0;
    size_t claimed = 0;  ///< The most that this run has asked of it.
  };

  void grow(Slot& slot, size_t kept_bytes, size_t bytes);
  void gather();

  Queue& queue_;
  runtime::Demand* demand_;
  std::vector<Slot> slots_;
  size_t needed_bytes_ = 0;
  bool has_grown_ = false;
};

}  // namespace ferrule::cuda
