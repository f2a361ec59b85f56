#pragma once

#include <memory>
#include <string_view>

#include "os/cuda_driver.h"

/// Allocating needs the context to be current. Any thread may drop the memory.
namespace ferrule::cuda {

/// Its pointer is an address on the device, which the host cannot follow.
using DeviceMemory = std::shared_ptr<std::byte>;

inline Address address_of(const void* memory) { return reinterpret_cast<Address>(memory); }

/// The driver aligns each allocation to this, and vendor libraries are fastest with it.
inline constexpr size_t device_alignment = 256;
/// What `bytes` take among other things in one allocation. Even nothing gets an address of its own.
constexpr size_t room_for(size_t bytes) {
  return ((bytes > 0 ? bytes - 1 : 0) / device_alignment + 1) * device_alignment;
}

/// When the GPU is full, what idle runs keep gives way. If that is too little, the error names `purpose`.
DeviceMemory allocate(size_t bytes, std::string_view purpose);
/// For memory that leaves Ferrule's hands. Others' streams may outlast its last owner, so freeing it waits for them.
DeviceMemory allocate_to_hand_out(size_t bytes, std::string_view purpose);

/// Host memory that a graph may copy to and from, and that a kernel reaches at the same address.
std::shared_ptr<std::byte> allocate_pinned(size_t bytes);

}  // namespace ferrule::cuda
