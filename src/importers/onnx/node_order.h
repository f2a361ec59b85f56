#pragma once

#include "importers/onnx/model.h"

namespace ferrule::onnx {

/// Puts each node after those whose outputs it reads, moving as few as it can, and fills in `captures`. The graph's
/// subgraphs must be in order already. A cycle is an error, and so is a name that is defined twice.
void order_nodes(Graph& graph);

}  // namespace ferrule::onnx
