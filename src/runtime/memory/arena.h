#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "runtime/memory/memory_budget.h"

namespace ferrule::runtime {

/// Past the end of every block, so that a kernel may touch a whole vector where a row ends.
inline constexpr size_t spare_bytes = 64;

/// Cache-line-aligned memory that only grows.
class Block {
 public:
  /// Room for `bytes`. If the block has to grow, what it held is lost.
  std::byte* reserve(size_t bytes) {
    if (bytes + spare_bytes > capacity_) grow(bytes);
    return memory_.get();
  }
  /// Room for `bytes`, keeping what the block holds. Its size doubles, so that many small steps take linear time.
  std::byte* extend(size_t bytes, Demand& demand);
  /// Adds to `demand` however much `bytes` is above the most that this run has asked of the block.
  Block& claim(size_t bytes, Demand& demand) {
    if (bytes > claimed_) demand.add(static_cast<int64_t>(bytes - std::exchange(claimed_, bytes)));
    return *this;
  }
  /// For the end of a run.
  void forget_claims() { claimed_ = 0; }

  std::byte* data() const { return memory_.get(); }
  size_t capacity() const { return capacity_; }

 private:
  friend class Arena;

  void grow(size_t bytes);
  size_t size() const { return capacity_ + guarded_bytes_; }

  std::shared_ptr<std::byte> memory_;
  size_t capacity_ = 0;
  size_t guarded_bytes_ = 0;  ///< In place of a capacity, where there are guard pages.
  size_t claimed_ = 0;
};

/// The memory of a run's intermediate values: numbered slots, which keep their blocks from one run to the next.
class Arena {
 public:
  Block& slot(size_t number) {
    if (number >= slots_.size()) slots_.resize(number + 1);
    return slots_[number];
  }
  /// For the end of a run, as what the slots hold is lost. If any has grown, they all move to one piece of memory,
  /// where they share huge pages.
  void settle();

  size_t capacity() const;
  /// The memory that this run has asked of each slot.
  std::vector<std::span<const std::byte>> claimed() const;

  /// What keeps the slot around `address` in memory, or null if it is in none.
  std::shared_ptr<const void> owner_of(const std::byte* address) const;

 private:
  std::vector<Block> slots_;
  size_t settled_bytes_ = 0;
};

}  // namespace ferrule::runtime
