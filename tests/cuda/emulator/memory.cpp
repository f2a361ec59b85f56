#include "memory.h"

#include <cstring>

#include "failure.h"

namespace ferrule::emulator {
namespace {

/// The least that cuMemAlloc promises.
constexpr int64_t alignment = 256;
/// Each allocation on the device lies in the middle of a zone of its own.
constexpr Address zone_bytes = Address{1} << 38;
constexpr Address first_zone = Address{1} << 52;

Address fresh_address() {
  static Address zones_used = 0;
  return first_zone + zones_used++ * zone_bytes + zone_bytes / 2;
}

}  // namespace

bool Memory::is_on_device(Address address) { return address >= first_zone; }

Allocation& Memory::allocate(MemoryKind kind, int64_t bytes) {
  char* data = static_cast<char*>(std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment));
  require(data != nullptr, Result::OutOfMemory, "out of memory");
  std::memset(data, poison, bytes);
  const Address address = kind == MemoryKind::PageLocked ? reinterpret_cast<Address>(data) : fresh_address();
  if (kind == MemoryKind::Device) bytes_in_use_ += bytes;
  return allocations_.emplace(address, Allocation{kind, address, bytes, {data, std::free}}).first->second;
}

void Memory::free(MemoryKind kind, Address address) {
  const auto found = allocations_.find(address);
  if (found == allocations_.end() || found->second.kind != kind) {
    throw failure(Result::InvalidValue, "it cannot free {}", describe(address));
  }
  if (kind == MemoryKind::Device) bytes_in_use_ -= found->second.bytes;
  allocations_.erase(found);
}

const Allocation* Memory::origin_of(Address address) const {
  if (is_on_device(address)) {
    const auto found = allocations_.find(address / zone_bytes * zone_bytes + zone_bytes / 2);
    return found == allocations_.end() ? nullptr : &found->second;
  }
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  const Allocation& before = std::prev(after)->second;
  return before.offset_of(address) <= before.bytes ? &before : nullptr;
}

char* Memory::locate(Address address, int64_t bytes) const {
  const Allocation* origin = origin_of(address);
  if (origin == nullptr || bytes < 0 || origin->offset_of(address) < 0 ||
      bytes > origin->bytes - origin->offset_of(address)) {
    throw failure(Result::IllegalAddress, "{} bytes are used at {}", bytes, describe(address));
  }
  return origin->data.get() + origin->offset_of(address);
}

std::string Memory::describe(Address address) const {
  if (const Allocation* origin = origin_of(address)) {
    return fmt::format("byte {} of an allocation of {} bytes", origin->offset_of(address), origin->bytes);
  }
  return is_on_device(address) ? "memory that has been freed" : fmt::format("the host's address {:#x}", address);
}

}  // namespace ferrule::emulator
