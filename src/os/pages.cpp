#include "os/pages.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "os/cancellation.h"
#include "os/descriptor.h"
#include "os/mapped_file.h"

namespace ferrule {
namespace {

constexpr size_t huge_page_bytes = 2 << 20;
/// One huge page is quicker to fault in than this much in small ones.
constexpr size_t least_for_huge_page = huge_page_bytes / 4;

uintptr_t round_down(uintptr_t number, size_t unit) { return number / unit * unit; }
uintptr_t round_up(uintptr_t number, size_t unit) { return round_down(number + unit - 1, unit); }

}  // namespace

std::shared_ptr<std::byte> allocate_pages(size_t bytes) {
  // The addresses to spare cost nothing, and let the memory start and end where huge pages do.
  const size_t length = bytes + 2 * huge_page_bytes;
  void* mapping = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw resource_error("could not allocate {} bytes: {}", bytes, system_failure());
  auto* start = std::bit_cast<std::byte*>(round_up(std::bit_cast<uintptr_t>(mapping), huge_page_bytes));
  ::madvise(start, round_down(bytes + huge_page_bytes - least_for_huge_page, huge_page_bytes), MADV_HUGEPAGE);
  return {start, [=](std::byte*) { ::munmap(mapping, length); }};
}

void discard_pages(std::span<const std::byte> memory) {
  const auto start = std::bit_cast<uintptr_t>(memory.data());
  const uintptr_t first = round_up(start, ::getpagesize());
  const uintptr_t last = round_down(start + memory.size(), ::getpagesize());
  if (first < last) ::madvise(std::bit_cast<void*>(first), last - first, MADV_DONTNEED);
}

std::shared_ptr<const void> own_pages(std::span<const std::byte> part, std::shared_ptr<const void> region) {
  return {part.data(), [part, region = std::move(region)](const void*) { discard_pages(part); }};
}

void release_pages(Tensor tensor) {  // NOLINT(performance-unnecessary-value-param): this may be its last owner.
  if (const MappedFile* file = MappedFile::behind(tensor.owner())) {
    // These pages can be read again, and touching one has brought its neighbours in too.
    const ptrdiff_t offset = tensor.data() - file->bytes().data();
    const size_t first = std::max<ptrdiff_t>(offset - static_cast<ptrdiff_t>(huge_page_bytes), 0);
    if (tensor.size() > 0) discard_pages(file->bytes().first(offset + tensor.bytes()).subspan(first));
  } else if (tensor.owner().get() == tensor.data() && tensor.owner().use_count() == 1) {
    discard_pages({tensor.data(), tensor.bytes()});
  }
}

void copy_releasing_pages(const Tensor& tensor, std::byte* to) {
  constexpr size_t piece_bytes = 4 * huge_page_bytes;
  const bool is_mapped = MappedFile::behind(tensor.owner()) != nullptr;
  for (size_t done = 0; done < tensor.bytes(); done += piece_bytes) {
    cancellation_point();
    const size_t bytes = std::min(piece_bytes, tensor.bytes() - done);
    std::copy_n(tensor.data() + done, bytes, to + done);
    if (is_mapped) release_pages({DType::U8, {static_cast<int64_t>(bytes)}, tensor.data() + done, tensor.owner()});
  }
}

void trim_heap() { ::malloc_trim(0); }

}  // namespace ferrule
