#pragma once

#include <cstdint>
#include <string_view>

namespace ferrule {

/// The option `precision`. See docs/precision.md.
enum class Precision : uint8_t { Float32, TensorFloat32, Float16, BFloat16, Auto };

/// As users spell it.
std::string_view name_of(Precision precision);
/// Throws an input error for a name that is none of those.
Precision precision_named(std::string_view name);

inline bool is_for_gpus_only(Precision precision) {
  return precision == Precision::TensorFloat32 || precision == Precision::Float16;
}

}  // namespace ferrule
