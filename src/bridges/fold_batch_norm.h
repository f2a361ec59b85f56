#pragma once

#include "graph/program.h"

namespace ferrule::bridges {

/// Moves each batch norm that follows a float32 convolution into its weights and bias, unless either must be kept.
/// Native code gets this from "fold-affine", which works on primitives and so comes too late for a backend.
Program fold_batch_norm(const Program& program, FunctionRef<bool(const Node&)> must_keep);

}  // namespace ferrule::bridges
