#include "runtime/cuda/output_pool.h"

#include <algorithm>
#include <bit>

#include "os/guard_pages.h"
#include "runtime/cuda/context.h"
#include "runtime/memory/memory_budget.h"

namespace ferrule::cuda {
namespace {

// Either makes a wait worthwhile.
constexpr size_t gathered_runs = 8;
constexpr size_t gathered_bytes = 64 << 20;

/// There are four sizes to a doubling, so that an output that grows with each run, as a cache of keys does, fits in
/// the blocks of the runs before.
size_t block_size_for(size_t bytes) {
  const size_t step = std::clamp<size_t>(std::bit_floor(bytes) / 4, device_alignment, 2 << 20);
  return (room_for(bytes) + step - 1) / step * step;
}

}  // namespace

OutputPool::OutputPool(size_t outputs_per_run) : outputs_per_run_(outputs_per_run) {
  runtime::MemoryBudget::of_machine()->add_keeper(this, [this] { free_idle(); });
}

OutputPool::~OutputPool() { runtime::MemoryBudget::of_machine()->remove_keeper(this); }

Tensor OutputPool::make(DType dtype, std::vector<int64_t> shape) {
  const size_t bytes = byte_size(dtype, shape);
  if (has_guard_pages()) {
    const DeviceMemory exact = allocate_to_hand_out(bytes, "an output");
    return {dtype, std::move(shape), exact.get(), exact, Side::Device};
  }
  const size_t size = block_size_for(bytes);
  Block block = reuse(size);
  if (!block.memory) block = {allocate_to_hand_out(size, "an output"), size};
  const std::byte* data = block.memory.get();
  auto give_back = [home = weak_from_this(), block = std::move(block)](const std::byte*) mutable {
    if (const std::shared_ptr<OutputPool> pool = home.lock()) pool->take_back(std::move(block));
  };
  return {dtype, std::move(shape), data, std::shared_ptr<const std::byte>(data, std::move(give_back)), Side::Device};
}

OutputPool::Block OutputPool::reuse(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  // The caller may keep the tensor for long, so it must not hold much more than it needs.
  const auto suits = [&](const Block& block) { return bytes <= block.capacity && block.capacity <= 2 * bytes; };
  const auto found = std::ranges::find_if(idle_, suits);
  if (found == idle_.end()) return {};
  if (found->return_number > waited_for_) {
    const bool has_gathered = idle_.size() >= gathered_runs * outputs_per_run_ || idle_bytes_ >= gathered_bytes;
    if (!has_gathered || !try_to_wait_for_device()) return {};
    waited_for_ = return_count_;
  }
  Block block = std::move(*found);
  idle_.erase(found);
  idle_bytes_ -= block.capacity;
  return block;
}

void OutputPool::take_back(Block block) try {
  if (has_forked()) return;   // The lock may then be held for ever, and the block is of no use.
  std::vector<Block> excess;  // Freed outside the lock.
  const std::scoped_lock lock(mutex_);
  block.return_number = ++return_count_;
  idle_bytes_ += block.capacity;
  idle_.push_back(std::move(block));
  const auto runs_to_keep = [&] { return idle_bytes_ > 4 * gathered_bytes ? 2 : 4 * gathered_runs; };
  while (idle_.size() > runs_to_keep() * outputs_per_run_) {
    idle_bytes_ -= idle_.front().capacity;
    excess.push_back(std::move(idle_.front()));
    idle_.pop_front();
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the block is freed instead.
}

void OutputPool::free_idle() {
  if (has_forked()) return;
  std::deque<Block> unwanted;
  const std::scoped_lock lock(mutex_);
  idle_.swap(unwanted);
  idle_bytes_ = 0;
}

}  // namespace ferrule::cuda
