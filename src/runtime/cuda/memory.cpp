#include "runtime/cuda/memory.h"

#include <algorithm>
#include <bit>

#include "runtime/cuda/context.h"
#include "runtime/memory/memory_budget.h"

namespace ferrule::cuda {
namespace {

Error shortage(size_t bytes, std::string_view purpose) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  driver().get_memory_info(&free_bytes, &total_bytes);
  return resource_error("the GPU has too little free memory: {} bytes are needed for {}, and {} of its {} are free",
                        bytes, purpose, free_bytes, total_bytes)
      .with_help("use smaller inputs, or free what other models and programs hold there");
}

}  // namespace

DeviceMemory allocate(size_t bytes, std::string_view purpose) {
  bytes = std::max<size_t>(bytes, 1);
  Address address = 0;
  Result result = driver().allocate.attempt(&address, bytes);
  if (result == out_of_memory) {
    runtime::MemoryBudget::of_machine()->free_kept();
    result = driver().allocate.attempt(&address, bytes);
  }
  if (result == out_of_memory) throw shortage(bytes, purpose);
  if (result != success) throw error_of(result, "cuMemAlloc");
  return {std::bit_cast<std::byte*>(address),
          [](std::byte* memory) { tidy_up([&] { driver().free(address_of(memory)); }); }};
}

DeviceMemory allocate_to_hand_out(size_t bytes, std::string_view purpose) {
  DeviceMemory memory = allocate(bytes, purpose);
  std::byte* start = memory.get();
  return {start, [memory = std::move(memory)](std::byte*) mutable {
            tidy_up([] { try_to_wait_for_device(); });
            memory.reset();
          }};
}

std::shared_ptr<std::byte> allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  driver().allocate_pinned(&memory, bytes);
  return std::static_pointer_cast<std::byte>(owned(memory, driver().free_pinned));
}

}  // namespace ferrule::cuda
