#pragma once

#include <vector>

#include "graph/program.h"
#include "schedule/schedule.h"

namespace ferrule {

enum class GroupKind : uint8_t {
  Structural,  ///< One node with no kernel: a constant, control flow, a library call.
  View,        ///< One node whose result is its first input's memory under another shape.
  Procedure,   ///< The root writes its own loops.
  Elementwise,
  Reduction,  ///< One reduction (`anchor`), and elementwise work on its result.
  Rows,       ///< Reductions along the last axis whose results are used within the same row.
  Attention,  ///< A matmul (`scores`), such work on its rows, and a matmul (`anchor`) that sums over them.
};

/// Nodes that run as one step. Only the root's results reach memory.
struct Group {
  GroupKind kind;
  /// In program order, ending with the root. A node that is cheap to repeat may be in several groups.
  std::vector<const Node*> nodes;
  const Node* anchor = nullptr;
  const Node* scores = nullptr;

  const Node& root() const { return *nodes.back(); }
};

/// Covers the nodes of one region, though not those of regions inside it, with groups in the order they must run.
/// The region's results, and values that inner regions read, are results of roots.
std::vector<Group> fuse(const Region& region, const Target& target, const ScheduleOptions& options);

}  // namespace ferrule
