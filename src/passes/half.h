#pragma once

#include <algorithm>

#include "graph/program.h"

namespace ferrule::passes {

inline bool is_half(Value value) { return value.dtype() == DType::F16 || value.dtype() == DType::BF16; }

/// Whether any node reads float16 or bfloat16.
inline bool has_half(const Program& program) {
  bool found = false;
  for_each_node(program.body(), [&](const Node& node) { found |= std::ranges::any_of(node.inputs, is_half); });
  return found;
}

}  // namespace ferrule::passes
