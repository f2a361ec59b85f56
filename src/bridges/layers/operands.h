#pragma once

#include "graph/builder.h"

/// What the patterns share. Between two layers the functions that build add no node, so the two can be in one group.
namespace ferrule::bridges {

Value transposed(Value x, const Axes& permutation);
/// In this type, unless it is a constant.
Value rounded(Value x, DType dtype);

/// Whether the node is this elementwise function.
bool applies(const Node* node, loop::Operation function);
/// Of a node with two operands.
inline Value other_operand(const Node& node, Value one) { return node.inputs[node.inputs[0] == one ? 1 : 0]; }

}  // namespace ferrule::bridges
