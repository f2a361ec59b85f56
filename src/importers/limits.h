#pragma once

#include <cstdint>

#include "base/error.h"

/// The limits that every format shares. docs/limits.md lists them.
namespace ferrule {

/// Of subgraphs, blocks, types and calls of functions.
inline constexpr int max_nesting = 64;
inline constexpr int64_t max_nodes = 2'000'000;

inline void check_node_count(int64_t count) {
  if (count > max_nodes) throw unsupported_error("the model is past the limit of {} nodes", max_nodes);
}

}  // namespace ferrule
