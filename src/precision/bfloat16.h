#pragma once

#include <vector>

#include "graph/program.h"

/// A product is in bfloat16 when both its factors are widened from that type: it still sums in float32, and gives
/// float32. So each layer can be chosen alone, and no other node loses anything.
///
/// These are for a program that has been through the passes, whose weights have their final values.
namespace ferrule::precision {

using Products = std::vector<const Node*>;

/// Whether the node is a float32 matmul or convolution that a bfloat16 kernel can take. A depthwise convolution is not.
bool has_bfloat16_kernel(const Node& node);

/// Rounds the factors of `chosen`, which are nodes of `program`.
Program multiply_in_bfloat16(const Program& program, const Products& chosen);

}  // namespace ferrule::precision
