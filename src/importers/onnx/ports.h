#pragma once

#include "graph/builder.h"
#include "importers/common/item.h"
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

/// What the run that the program must fit gives for an input. Null if there is no run, or it leaves that input out.
const ffi::Any* run_input(const ImportOptions& options, const std::string& name);

/// The shapes of those inputs that are plain tensors, by name. Axes that have one name in the file and one `AxisRole`
/// share a symbol, unless the options show that they differ.
std::map<std::string, Shape> input_shapes(const Graph& main, const std::vector<ValueInfo>& inputs,
                                          const ImportOptions& options, Specialisation& specialisation,
                                          GraphBuilder& graph);

}  // namespace ferrule::onnx
