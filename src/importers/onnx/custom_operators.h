#pragma once

#include "importers/common/item.h"
#include "importers/onnx/model.h"

/// The operators that users supply: see `ImportOptions::operators`.
namespace ferrule::onnx {

/// Null if the user supplies none for this node.
const ffi::Any* find_custom_operator(const ImportOptions& options, const GraphNode& node);
Items convert_custom(const ffi::Any& convert, const GraphNode& node, const Items& inputs, const Attributes& attributes);

/// A kernel script for the node's operator, for its user to fill in.
std::string kernel_skeleton(const GraphNode& node);

}  // namespace ferrule::onnx
