#include "os/guard_pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <string_view>

#include "base/error.h"
#include "os/descriptor.h"

namespace ferrule {
namespace {

enum class GuardedEnd : uint8_t { Neither, Start, End };

GuardedEnd read_variable() {
  const char* variable = std::getenv("FERRULE_GUARD_PAGES");
  const std::string_view text = variable == nullptr ? "" : variable;
  if (text.empty()) return GuardedEnd::Neither;
  if (text == "start") return GuardedEnd::Start;
  if (text == "end") return GuardedEnd::End;
  throw input_error(R"(FERRULE_GUARD_PAGES must be "start" or "end", and is "{}")", text);
}

GuardedEnd guarded_end() {
  static const GuardedEnd end = read_variable();
  return end;
}

/// Of the whole pages that hold `bytes`.
size_t room_for(size_t bytes) { return (bytes + ::getpagesize() - 1) / ::getpagesize() * ::getpagesize(); }

void protect(const std::byte* start, size_t bytes, int access) {
  const uintptr_t page = std::bit_cast<uintptr_t>(start) / ::getpagesize() * ::getpagesize();
  if (::mprotect(std::bit_cast<void*>(page), room_for(bytes), access) != 0) {
    throw resource_error("could not guard {} bytes: {}", bytes, system_failure());
  }
}

}  // namespace

bool has_guard_pages() { return guarded_end() != GuardedEnd::Neither; }

std::shared_ptr<std::byte> allocate_guarded(size_t bytes) {
  constexpr size_t guard_bytes = 1 << 20;  // A stray access may be a few rows away.
  const size_t length = room_for(bytes) + 2 * guard_bytes;
  void* mapping = ::mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw resource_error("could not allocate {} bytes: {}", bytes, system_failure());
  const size_t slack = guarded_end() == GuardedEnd::End ? room_for(bytes) - bytes : 0;
  std::shared_ptr<std::byte> memory(static_cast<std::byte*>(mapping) + guard_bytes + slack,
                                    [=](std::byte*) { ::munmap(mapping, length); });
  protect(memory.get(), bytes, PROT_READ | PROT_WRITE);
  return memory;
}

Tensor guarded_copy(const Tensor& tensor) {
  std::shared_ptr<std::byte> memory = allocate_guarded(tensor.bytes());
  std::byte* data = memory.get();
  std::copy_n(tensor.data(), tensor.bytes(), data);
  protect(data, tensor.bytes(), PROT_READ);
  // Strings stay where the original has them.
  using Owners = std::pair<std::shared_ptr<std::byte>, Tensor>;
  const auto owners = std::make_shared<Owners>(std::move(memory), tensor.dtype() == DType::String ? tensor : Tensor());
  return {tensor.dtype(), tensor.shape(), data, owners};
}

}  // namespace ferrule
