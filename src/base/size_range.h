#pragma once

#include <cstdint>
#include <optional>

namespace ferrule {

/// The sizes that an axis of an input may have.
struct SizeRange {
  int64_t min = 0;
  int64_t max = INT32_MAX;
  std::optional<int64_t> typical;
};

}  // namespace ferrule
