#pragma once

#include "graph/builder.h"
#include "importers/onnx/item.h"
#include "importers/onnx/model.h"
#include "importers/onnx/specialisation.h"

/// Where the main graph meets its caller.
namespace ferrule::onnx {

/// Fills in the inputs and outputs of `imported`, and checks them and the `shapes` option.
void declare_ports(const Graph& main, const ImportOptions& options, ImportedModel& imported);

/// One item for each of the graph's inputs: an absent one where an initializer stands in, a constant where the value
/// is assumed, and otherwise an input of the program.
Items add_inputs(const Graph& main, const ImportOptions& options, Specialisation& specialisation, GraphBuilder& graph,
                 ImportedModel& imported);

/// Makes the program that returns `results`.
void add_outputs(const Items& results, GraphBuilder& graph, ImportedModel& imported);

}  // namespace ferrule::onnx
