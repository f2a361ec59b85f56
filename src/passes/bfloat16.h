#pragma once

#include <vector>

#include "graph/program.h"

/// A product is in bfloat16 when both its factors are widened from that type: it still sums in float32, and gives
/// float32. So each layer can be chosen alone, and no other node loses anything.
///
/// These are for a program that has been through the passes, whose weights have their final values.
namespace ferrule::passes {

using Products = std::vector<const Node*>;

/// The float32 matmuls and convolutions that a bfloat16 kernel can take. Depthwise convolutions and the two products
/// around a softmax are not among them, as their own float32 kernels do better.
Products bfloat16_candidates(const Program& program);

/// Rounds the factors of `chosen`, which are nodes of `program`.
Program multiply_in_bfloat16(const Program& program, const Products& chosen);

}  // namespace ferrule::passes
