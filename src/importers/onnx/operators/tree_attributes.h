#pragma once

#include "importers/onnx/node_context.h"
#include "importers/onnx/operators/tree_nodes.h"

/// Reads the trees of the ensemble operators from their attributes.
namespace ferrule::onnx {

/// A list of floats, or the same from the attribute NAME_as_tensor. It is empty if there is neither.
std::vector<double> reals_or_tensor(const NodeContext& node, const std::string& name);

/// From TreeEnsembleClassifier or TreeEnsembleRegressor, whose votes have the `prefix` "class" or "target".
Trees read_trees_by_id(const NodeContext& node, const std::string& prefix, int64_t targets);
/// From TreeEnsemble.
Trees read_trees_by_position(const NodeContext& node);

}  // namespace ferrule::onnx
