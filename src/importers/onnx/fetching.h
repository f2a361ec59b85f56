#pragma once

#include <span>
#include <unordered_set>

#include "importers/onnx/model.h"

/// Importing a model of which only some values are wanted.
namespace ferrule::onnx {

using Names = std::unordered_set<std::string>;

/// `fetch`, and the names that it depends on.
Names needed_for(const Graph& graph, std::span<const std::string> fetch);

/// Makes the inputs that no fetched value depends on optional. Takes out the nodes and outputs that depend on those,
/// and returns the nodes. It has to be done here, since a Program no longer shows whose shape a size was read from.
std::vector<GraphNode> release_unneeded_inputs(Graph& main, std::span<const std::string> fetch);

}  // namespace ferrule::onnx
