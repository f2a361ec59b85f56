#pragma once

#include <cstddef>
#include <memory>

#include "base/tensor.h"

/// A mode for tests, in which every buffer that generated code is given lies between two pages that fault when touched.
namespace ferrule {

/// Whether FERRULE_GUARD_PAGES is set. A buffer can meet only one of its two pages, and the variable says at which of
/// its ends: "start" or "end".
bool has_guard_pages();

std::shared_ptr<std::byte> allocate_guarded(size_t bytes);
/// A copy that also faults when it is written to.
Tensor guarded_copy(const Tensor& tensor);

}  // namespace ferrule
