#pragma once

#include "graph/builder.h"
#include "importers/onnx/operators/tree_nodes.h"

/// From the trees of a file to `ops::TreeEnsemble`, which has only one kind of split. Throws if they have a cycle.
namespace ferrule::onnx {

/// For each row of the float32 or float64 matrix `x` and each target, the weights of the votes that it gets, combined.
/// With no votes that is the identity of `combine`.
Value combine_votes(const Trees& trees, loop::Operation combine, Value x);

/// Whether each of those gets any vote. It is a false value if all are sure to.
Value has_votes(const Trees& trees, Value x);

}  // namespace ferrule::onnx
