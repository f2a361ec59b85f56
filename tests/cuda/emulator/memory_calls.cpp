// The driver's functions for allocating and copying. Freeing waits for nothing, as cuda.h allows.

#include <cstring>

#include "gpu.h"

namespace ferrule::emulator {
namespace {

Address allocate(Gpu& gpu, MemoryKind kind, size_t bytes) {
  gpu.forbid_unless_captures_are_relaxed();
  require(bytes > 0, Result::InvalidValue, "the size is 0");
  const auto room = static_cast<size_t>(std::max<int64_t>(gpu.settings["memory"] - gpu.memory.bytes_in_use(), 0));
  require(kind != MemoryKind::Device || bytes <= room, Result::OutOfMemory, "out of memory");
  const Address address = gpu.memory.allocate(kind, static_cast<int64_t>(bytes)).address;
  ++gpu.counters[kind == MemoryKind::Device ? "live_allocations" : "live_pinned_allocations"];
  return address;
}

void release(Gpu& gpu, MemoryKind kind, Address address) {
  gpu.forbid_unless_captures_are_relaxed();
  if (address == 0) return;
  gpu.memory.free(kind, address);
  --gpu.counters[kind == MemoryKind::Device ? "live_allocations" : "live_pinned_allocations"];
}

/// One end of a copy. It is checked when the copy is asked for, and again when that is done.
class Bytes {
 public:
  static Bytes on_device(const Gpu& gpu, Address address, size_t count) {
    if (!Memory::is_on_device(address)) throw failure(Result::InvalidValue, "{:#x} is not on the device", address);
    return {gpu, address, count};
  }

  static Bytes on_host(Gpu& gpu, const void* pointer, size_t count, Handle stream) {
    const auto address = reinterpret_cast<Address>(pointer);
    require(address != 0 && !Memory::is_on_device(address), Result::InvalidValue, "an address is not the host's");
    const Bytes bytes(gpu, address, count);
    if (std::optional<Capture>& capture = gpu.stream(stream).capture; capture && bytes.is_pageable_) {
      capture->spoil(Result::CaptureUnsupported, "a copy of pageable memory may wait, so it cannot be captured");
    }
    return bytes;
  }

  char* locate(const Gpu& gpu) const {
    return is_pageable_ ? reinterpret_cast<char*>(address_) : gpu.memory.locate(address_, count_);
  }
  int64_t count() const { return count_; }

 private:
  Bytes(const Gpu& gpu, Address address, size_t count) : address_(address), count_(static_cast<int64_t>(count)) {
    const Allocation* origin = gpu.memory.origin_of(address);
    is_pageable_ = !Memory::is_on_device(address) && (origin == nullptr || origin->offset_of(address) == origin->bytes);
    try {
      locate(gpu);
    } catch (const Failure& failure) {
      throw Failure{Result::InvalidValue, failure.message};
    }
  }

  Address address_;
  int64_t count_;
  bool is_pageable_;
};

void enqueue_copy(Gpu& gpu, Handle stream, const Bytes& to, const Bytes& from, const char* counter) {
  gpu.enqueue(stream, [&gpu, to, from, counter] {
    char* target = to.locate(gpu);
    const char* source = from.locate(gpu);
    require(std::abs(target - source) >= to.count(), Result::IllegalAddress, "the two ends of a copy overlap");
    std::memcpy(target, source, to.count());
    gpu.counters[counter] += to.count();
  });
}

}  // namespace

extern "C" {

Result cuMemGetInfo_v2(size_t* available, size_t* total) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    pointee(total) = gpu.settings["memory"];
    pointee(available) = std::max<int64_t>(gpu.settings["memory"] - gpu.memory.bytes_in_use(), 0);
  });
}

Result cuMemGetAddressRange_v2(Address* base, size_t* bytes, Address address) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    const Allocation* origin = gpu.memory.origin_of(address);
    if (origin == nullptr || address - origin->address >= static_cast<size_t>(origin->bytes)) {
      throw failure(Result::NotFound, "no allocation holds {}", gpu.memory.describe(address));
    }
    if (base != nullptr) *base = origin->address;
    if (bytes != nullptr) *bytes = origin->bytes;
  });
}

Result cuMemAlloc_v2(Address* address, size_t bytes) {
  return serve(__func__, Needs::Context,
               [&](Gpu& gpu) { pointee(address) = allocate(gpu, MemoryKind::Device, bytes); });
}

Result cuMemAllocHost_v2(Address* address, size_t bytes) {
  return serve(__func__, Needs::Context,
               [&](Gpu& gpu) { pointee(address) = allocate(gpu, MemoryKind::PageLocked, bytes); });
}

Result cuMemFree_v2(Address address) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) { release(gpu, MemoryKind::Device, address); });
}

Result cuMemFreeHost(Address address) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) { release(gpu, MemoryKind::PageLocked, address); });
}

Result cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t bytes, Handle stream) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    if (bytes == 0) return;
    enqueue_copy(gpu, stream, Bytes::on_device(gpu, to, bytes), Bytes::on_host(gpu, from, bytes, stream),
                 "bytes_to_device");
  });
}

Result cuMemcpyDtoHAsync_v2(void* to, Address from, size_t bytes, Handle stream) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    if (bytes == 0) return;
    enqueue_copy(gpu, stream, Bytes::on_host(gpu, to, bytes, stream), Bytes::on_device(gpu, from, bytes),
                 "bytes_to_host");
  });
}

Result cuMemcpyDtoDAsync_v2(Address to, Address from, size_t bytes, Handle stream) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    if (bytes == 0) return;
    enqueue_copy(gpu, stream, Bytes::on_device(gpu, to, bytes), Bytes::on_device(gpu, from, bytes), "bytes_on_device");
  });
}

Result cuMemsetD8Async(Address to, unsigned char value, size_t count, Handle stream) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    if (count == 0) return;
    const Bytes bytes = Bytes::on_device(gpu, to, count);
    gpu.enqueue(stream, [&gpu, bytes, value] { std::memset(bytes.locate(gpu), value, bytes.count()); });
  });
}

}  // extern "C"
}  // namespace ferrule::emulator
