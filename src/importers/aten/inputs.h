#pragma once

#include "graph/builder.h"
#include "importers/aten/formulas.h"
#include "importers/aten/model.h"
#include "importers/import.h"

namespace ferrule::aten {

/// The inputs of a program, and the sizes that they give to PyTorch's symbols.
struct Inputs {
  Values values;  ///< One for each input of the graph. Those that it ignores are absent.
  Symbols symbols;
};

/// A weight becomes a constant, unless the run in `options` gives it a value.
Inputs add_inputs(GraphBuilder& graph, const Model& model, const ImportOptions& options);

/// The input or output `item` of the main graph.
DeclaredPort declare_port(const Graph& graph, const Operand& item, const std::string& name);

}  // namespace ferrule::aten
