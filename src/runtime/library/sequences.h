#pragma once

#include <span>

#include "ffi/any.h"

namespace ferrule::runtime {

/// Whether the value is a sequence that the library has made, or a caller's, which is a list.
bool is_sequence(const ffi::Any& value);
std::span<const ffi::Any> tensors_in(const ffi::Any& sequence);

/// About how much memory a tensor takes, with any strings that it points at.
int64_t footprint_of(const Tensor& tensor);

}  // namespace ferrule::runtime
