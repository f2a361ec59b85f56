#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule {

/// By axis, for costs only: a batch, the length of a sequence, and from there on the side of an image.
constexpr int64_t typical_size(size_t axis) { return axis == 0 ? 1 : axis == 1 ? 64 : 320; }

}  // namespace ferrule
