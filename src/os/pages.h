#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/tensor.h"

/// Dealing with the operating system for memory, a page at a time.
namespace ferrule {

/// Page-aligned memory, which takes no room until it is written. If it is large it lies on huge pages where the system
/// allows, which saves page faults at first and TLB misses ever after.
std::shared_ptr<std::byte> allocate_pages(size_t bytes);

/// Hands back the pages that lie wholly inside `memory`. What they held is lost.
void discard_pages(std::span<const std::byte> memory);

/// An owner for `part` of `region`. It keeps the region mapped but only its own pages filled, and discards them at its
/// end.
std::shared_ptr<const void> own_pages(std::span<const std::byte> part, std::shared_ptr<const void> region);

/// Lets go of a tensor that will not be read again soon, so that it takes no room even if it is a view of a file that
/// stays mapped, or memory that the allocator would keep for later.
void release_pages(Tensor tensor);

/// Copies a tensor's bytes. The pages of a mapped file are let go on the way, so a large tensor is never held twice.
void copy_releasing_pages(const Tensor& tensor, std::byte* to);

/// Has the allocator hand back what it keeps for later.
void trim_heap();

}  // namespace ferrule
