// Allocators and the descriptions of memory. All memory is the CPU's.

#include <algorithm>
#include <cstdlib>

#include "ort_api/calls.h"

namespace ferrule::ort_api {
namespace {

void* allocate_aligned(OrtAllocator* /*self*/, size_t bytes) {
  if (bytes == 0 || bytes > max_tensor_bytes) return nullptr;
  return std::aligned_alloc(buffer_alignment, (bytes + buffer_alignment - 1) / buffer_alignment * buffer_alignment);
}

void free_aligned(OrtAllocator* /*self*/, void* memory) { std::free(memory); }

struct OwnAllocator : OrtAllocator {
  explicit OwnAllocator(OrtMemoryInfo memory = {})
      : OrtAllocator{18, allocate_aligned, free_aligned, memory_of, allocate_aligned}, memory(std::move(memory)) {}

  static const OrtMemoryInfo* memory_of(const OrtAllocator* self) {
    return &static_cast<const OwnAllocator*>(self)->memory;
  }

  OrtMemoryInfo memory;
};

OwnAllocator& default_allocator = *new OwnAllocator;  // The program's globals may free memory through it.

}  // namespace

const OrtMemoryInfo& cpu_memory() { return default_allocator.memory; }
bool is_own(const OrtAllocator* allocator) { return allocator->free == free_aligned; }

void* allocate(OrtAllocator* allocator, size_t bytes) {
  void* memory = allocator->allocate(allocator, bytes);
  if (memory == nullptr && bytes > 0) throw resource_error("could not allocate {} bytes", bytes);
  return memory;
}

char* allocate_text(OrtAllocator* allocator, std::string_view text) {
  auto* copy = static_cast<char*>(allocate(allocator, text.size() + 1));
  *std::ranges::copy(text, copy).out = '\0';
  return copy;
}

void GetAllocatorWithDefaultOptions(OrtAllocator** out) { *out = &default_allocator; }
void GetSharedAllocator(OrtEnv* /*environment*/, const OrtMemoryInfo* /*memory*/, OrtAllocator** out) {
  *out = &default_allocator;
}

void CreateAllocator(const OrtSession* /*session*/, const OrtMemoryInfo* memory, OrtAllocator** out) {
  *out = new OwnAllocator(*memory);
}

void ReleaseAllocator(OrtAllocator* allocator) noexcept {
  if (allocator != nullptr && is_own(allocator) && allocator != &default_allocator) {
    delete static_cast<OwnAllocator*>(allocator);
  }
}

void AllocatorAlloc(OrtAllocator* allocator, size_t bytes, void** out) { *out = allocate(allocator, bytes); }
void AllocatorFree(OrtAllocator* allocator, Nullable<void> memory) { allocator->free(allocator, memory.pointer); }
void AllocatorGetInfo(const OrtAllocator* allocator, const OrtMemoryInfo** out) { *out = allocator->info(allocator); }
void AllocatorGetStats(const OrtAllocator* /*allocator*/, OrtKeyValuePairs** out) { *out = new OrtKeyValuePairs; }

void CreateArenaCfg(size_t /*limit*/, int /*growth*/, int /*first_chunk*/, int /*waste*/, OrtArenaCfg** out) {
  *out = new OrtArenaCfg;
}

void CreateArenaCfgV2(Nullable<const char* const> /*keys*/, Nullable<const size_t> /*values*/, size_t /*count*/,
                      OrtArenaCfg** out) {
  *out = new OrtArenaCfg;
}

void CreateMemoryInfo(const char* name, OrtAllocatorType allocator, int id, OrtMemType memory, OrtMemoryInfo** out) {
  if (name != cpu_memory().name) throw input_error("the device \"{}\" is not available, only \"Cpu\"", name);
  *out = new OrtMemoryInfo{name, allocator, id, memory};
}

void CreateMemoryInfo_V2(const char* name, OrtMemoryInfoDeviceType device, uint32_t /*vendor*/, int32_t id,
                         OrtDeviceMemoryType /*memory*/, size_t /*alignment*/, OrtAllocatorType allocator,
                         OrtMemoryInfo** out) {
  if (device != 0) throw input_error("the device \"{}\" is not available, only the CPU", name);
  *out = new OrtMemoryInfo{name, allocator, id};
}

void CreateCpuMemoryInfo(OrtAllocatorType allocator, OrtMemType memory, OrtMemoryInfo** out) {
  *out = new OrtMemoryInfo{.allocator = allocator, .memory = memory};
}

void CompareMemoryInfo(const OrtMemoryInfo* a, const OrtMemoryInfo* b, int* out) { *out = *a == *b ? 0 : -1; }
void MemoryInfoGetName(const OrtMemoryInfo* info, const char** out) { *out = info->name.c_str(); }
void MemoryInfoGetId(const OrtMemoryInfo* info, int* out) { *out = info->id; }
void MemoryInfoGetMemType(const OrtMemoryInfo* info, OrtMemType* out) { *out = info->memory; }
void MemoryInfoGetType(const OrtMemoryInfo* info, OrtAllocatorType* out) { *out = info->allocator; }
void MemoryInfoGetDeviceType(const OrtMemoryInfo* /*info*/, OrtMemoryInfoDeviceType* out) noexcept { *out = 0; }

void SessionGetMemoryInfoForInputs(const OrtSession* /*session*/, Nullable<const OrtMemoryInfo*> out, size_t count) {
  std::ranges::fill(out.items(count), &cpu_memory());
}

void SessionGetMemoryInfoForOutputs(const OrtSession* session, Nullable<const OrtMemoryInfo*> out, size_t count) {
  SessionGetMemoryInfoForInputs(session, out, count);
}

}  // namespace ferrule::ort_api
