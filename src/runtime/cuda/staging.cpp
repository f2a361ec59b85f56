#include "runtime/cuda/staging.h"

#include <cstring>
#include <utility>

namespace ferrule::cuda {

std::byte* Staging::take(size_t bytes) { return memory_.get() + std::exchange(used_, used_ + room_for(bytes)); }

std::byte* Staging::put(const void* from, size_t bytes) {
  return static_cast<std::byte*>(std::memcpy(take(bytes), from, bytes));
}

std::byte* Staging::expect(void* to, size_t bytes) {
  std::byte* staged = take(bytes);
  deliveries_.push_back({to, staged, bytes});
  return staged;
}

void Staging::deliver() const {
  for (const auto& [to, from, bytes] : deliveries_) std::memcpy(to, from, bytes);
}

void Staging::clear() {
  deliveries_.clear();
  used_ = 0;
}

}  // namespace ferrule::cuda
