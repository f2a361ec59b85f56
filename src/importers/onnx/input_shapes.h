#pragma once

#include "graph/builder.h"
#include "importers/onnx/model.h"
#include "importers/onnx/specialisation.h"

namespace ferrule::onnx {

/// What the run that the program must fit gives for an input. Null if there is no run, or it leaves that input out.
const ffi::Any* run_input(const ImportOptions& options, const std::string& name);

/// The shapes of those inputs that are plain tensors, by name. Axes that have one name in the file share a symbol,
/// unless the options show that they differ.
std::map<std::string, Shape> input_shapes(const std::vector<ValueInfo>& inputs, const ImportOptions& options,
                                          Specialisation& specialisation, GraphBuilder& graph);

}  // namespace ferrule::onnx
