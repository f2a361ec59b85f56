#pragma once

#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <string>

namespace ferrule::emulator {

/// CUdeviceptr. Memory of the device has addresses that no host can use, so a host that reads it crashes, and that are
/// never used twice, so a stale one is always noticed. Page-locked memory has its own address on both sides.
using Address = uint64_t;

/// What fresh memory is filled with: NaN as any float, and -1 as any integer.
inline constexpr int poison = 0xff;

enum class MemoryKind : uint8_t { Device, PageLocked, Constant };

struct Allocation {
  MemoryKind kind;
  Address address;
  int64_t bytes;
  std::unique_ptr<char, decltype(&std::free)> data;

  int64_t offset_of(Address inner) const { return static_cast<int64_t>(inner - address); }
};

class Memory {
 public:
  Allocation& allocate(MemoryKind kind, int64_t bytes);
  void free(MemoryKind kind, Address address);
  /// Of the device's memory.
  int64_t bytes_in_use() const { return bytes_in_use_; }

  /// The allocation that an address was derived from, even if it has strayed outside. Null if there is none.
  const Allocation* origin_of(Address address) const;
  /// Where these bytes really are. Throws unless one allocation holds them all.
  char* locate(Address address, int64_t bytes) const;
  /// "byte 16 of an allocation of 64 bytes", "memory that has been freed"
  std::string describe(Address address) const;

  static bool is_on_device(Address address);

 private:
  std::map<Address, Allocation> allocations_;
  int64_t bytes_in_use_ = 0;
};

}  // namespace ferrule::emulator
