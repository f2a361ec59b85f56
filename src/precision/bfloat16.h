#pragma once

#include <span>
#include <vector>

#include "graph/program.h"

/// A product is in bfloat16 when both its factors are widened from that type: it still sums in float32, and gives
/// float32. So each layer can be chosen alone, and no other node loses anything.
///
/// These are for a program that has been through the passes, whose weights have their final values.
namespace ferrule::precision {

/// A float32 matmul, convolution or fused attention that bfloat16 can make faster.
struct Candidate {
  const Node* node;
  /// If it is a product of an attention that runs as a chain, the first of the two. Their factors are rounded inside
  /// the kernel, as the scores never leave it.
  const Node* chain_start = nullptr;
  Origin origin;  ///< Of the node, or of all those in its chain.
};

std::vector<Candidate> bfloat16_candidates(const Program& program);

/// Whether the node is a depthwise convolution. It has no use for the instructions, and only has its input rounded,
/// which then takes half the memory.
bool rounds_only_its_input(const Node& node);

/// Rounds the factors of `chosen`, which are nodes of `program`.
Program multiply_in_bfloat16(const Program& program, std::span<const Candidate> chosen);

}  // namespace ferrule::precision
