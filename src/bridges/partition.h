#pragma once

#include <span>

#include "graph/program.h"

namespace ferrule::bridges {

/// Nodes of one region, in the order they run.
using Nodes = std::vector<const Node*>;

struct Part {
  Nodes nodes;
  bool is_group = false;
};

struct Partition {
  /// Every node, in an order in which the parts can run one after another.
  std::vector<Part> parts;
  /// The groups that were dropped for their size. Their nodes are among the other parts.
  std::vector<Nodes> too_small;
};

/// Gathers the nodes that `is_accepted` marks into groups of at least `min_size`. No path leaves a group and comes back
/// to it, and no two groups could be one. It takes linear time, and depends on nothing but the order of the nodes.
Partition partition(const Region& region, const std::vector<bool>& is_accepted, int min_size);

/// The nodes of the user's file that these came from, in order and each once.
Origin sources_of(const Nodes& nodes);
/// How many they are to the user, who knows only those of the file.
int size_in_model(const Nodes& nodes);

}  // namespace ferrule::bridges
