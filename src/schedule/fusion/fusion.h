#pragma once

#include <optional>
#include <vector>

#include "graph/program.h"
#include "schedule/schedule.h"

namespace ferrule {

enum class StageKind : uint8_t {
  Structural,  ///< One node with no kernel: a constant, control flow, a library call.
  View,        ///< One node whose result is its first input's memory under another shape.
  Procedure,   ///< The root writes its own loops.
  Elementwise,
  Reduction,  ///< One reduction (`anchor`), and elementwise work on its result.
  Rows,       ///< Reductions along the last axis whose results are used within the same row.
};

/// Nodes that are computed together. Only the root's results are stored.
struct Stage {
  StageKind kind;
  /// In program order, ending with the root. A node that is cheap to repeat may be in several stages.
  std::vector<const Node*> nodes;
  const Node* anchor = nullptr;

  const Node& root() const { return *nodes.back(); }
};

/// Where a value lies within the result of a concatenation.
struct Part {
  Value whole;
  int64_t axis;
  int64_t start;
};

/// Stages that run as one step. Each but the last is read only by the next, and a chain of several passes a few rows
/// at a time along, so only the last one's result reaches memory.
struct Group {
  std::vector<Stage> stages;
  std::vector<const Node*> nodes;  ///< Those of all the stages, in program order.
  /// If the result is written straight into the concatenation that alone reads it.
  std::optional<Part> part;
  /// If the root is a concatenation, the positions of the inputs that are written so, and need no copy.
  std::vector<size_t> parts_in_place;
  /// Whether the last of `nodes` is in no stage, and sums each row of the root's images. That is a second result, which
  /// the kernel writes to its last temporary.
  bool sums_rows = false;

  explicit Group(std::vector<Stage> chain);
  StageKind kind() const { return stages.back().kind; }
  const Node& root() const { return stages.back().root(); }
  Value row_sums() const { return sums_rows ? nodes.back()->output() : Value(); }
  /// That is what users call a chain with a softmax, or any other work along rows, in its middle.
  bool is_attention() const { return stages.size() > 1 && stages[1].kind == StageKind::Rows; }
};

/// Covers the nodes of one region, though not those of regions inside it, with groups in the order they must run.
/// The region's results, and values that inner regions read, are results of roots.
std::vector<Group> fuse(const Region& region, const Target& target, const ScheduleOptions& options);

}  // namespace ferrule
