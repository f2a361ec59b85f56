#pragma once

#include "importers/paddle/node_context.h"

namespace ferrule::paddle {

/// For the `slice` of a .pdmodel file, whose input may be a tensor array: one of its tensors, or a run of them.
Item slice_array(const NodeContext& node);

}  // namespace ferrule::paddle
