#include "runtime/memory/output_memory.h"

#include <atomic>

#include "os/guard_pages.h"
#include "runtime/memory/arena.h"

namespace ferrule::runtime {
namespace {

constexpr size_t least_kept_bytes = 64 << 10;

}  // namespace

/// Holds one block at most.
struct OutputMemory::Spare {
  std::atomic<Block*> block = nullptr;

  ~Spare() { delete block.load(); }
  std::unique_ptr<Block> exchange(Block* other) { return std::unique_ptr<Block>(block.exchange(other)); }
};

Tensor OutputMemory::allocate(DType dtype, std::vector<int64_t> shape) {
  const size_t bytes = byte_size(dtype, shape);
  if (has_guard_pages()) {
    const std::shared_ptr<std::byte> memory = allocate_guarded(bytes);
    return {dtype, std::move(shape), memory.get(), memory};
  }
  if (bytes < least_kept_bytes) return Tensor::allocate(dtype, std::move(shape));

  if (!spare_) spare_ = std::make_shared<Spare>();
  std::unique_ptr<Block> block = spare_->exchange(nullptr);
  // The caller may keep the tensor for long, so it must not hold much more than it needs.
  if (!block || block->capacity() > 2 * bytes) block = std::make_unique<Block>();
  const std::byte* data = block->reserve(bytes);
  capacity_ = block->capacity();
  const auto give_back = [home = std::weak_ptr(spare_)](Block* used) {
    std::unique_ptr<Block> unwanted(used);
    if (const std::shared_ptr<Spare> spare = home.lock()) unwanted = spare->exchange(unwanted.release());
  };
  return {dtype, std::move(shape), data, std::shared_ptr<Block>(block.release(), give_back)};
}

}  // namespace ferrule::runtime
