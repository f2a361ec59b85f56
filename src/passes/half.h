#pragma once

#include <algorithm>

#include "graph/program.h"

namespace ferrule::passes {

inline bool is_half(Value value) { return value.dtype() == DType::F16 || value.dtype() == DType::BF16; }

/// Whether any node reads float16 or bfloat16.
inline bool has_half(const Program& program) {
  return has_node(program.body(), [](const Node& node) { return std::ranges::any_of(node.inputs, is_half); });
}

}  // namespace ferrule::passes
