#include "cache/digest.h"

#define XXH_INLINE_ALL
#include <fmt/core.h>
#include <xxhash.h>

#include "base/tensor.h"
#include "os/cancellation.h"
#include "os/mapped_file.h"
#include "os/pages.h"

namespace ferrule::cache {

struct Digest::State : XXH3_state_t {};

Digest::Digest() : state_(std::make_unique<State>()) { XXH3_128bits_reset(state_.get()); }
Digest::~Digest() = default;

void Digest::add_number(int64_t number) { XXH3_128bits_update(state_.get(), &number, sizeof number); }

void Digest::add_text(std::string_view text) {
  add_number(std::ssize(text));
  XXH3_128bits_update(state_.get(), text.data(), text.size());
}

Digest& Digest::add_file(const MappedFile& file) {
  constexpr size_t piece_bytes = 4 << 20;
  add_number(std::ssize(file.bytes()));
  for (std::span<const std::byte> left = file.bytes(); !left.empty();) {
    cancellation_point();
    const std::span<const std::byte> piece = left.first(std::min(piece_bytes, left.size()));
    XXH3_128bits_update(state_.get(), piece.data(), piece.size());
    discard_pages(piece);
    left = left.subspan(piece.size());
  }
  return *this;
}

std::string Digest::text() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

void add_to(Digest& digest, const Tensor& tensor) {
  digest.add(tensor.dtype(), tensor.shape());
  if (tensor.dtype() == DType::String) {
    for (int64_t i = 0; i < tensor.size(); ++i) digest.add(tensor.string_at(i));
  } else {
    digest.add(std::string_view(reinterpret_cast<const char*>(tensor.data()), tensor.bytes()));
  }
}

}  // namespace ferrule::cache
