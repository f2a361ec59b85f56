#pragma once

#include "graph/builder.h"
#include "importers/import.h"
#include "importers/paddle/model.h"

/// Paddle does not hold inputs to their declared sizes, and models are often fed others. So the first program takes
/// those sizes as a guess, and the one made for a run that breaks the guess leaves open all that the graph does.
namespace ferrule::paddle {

/// Makes the shape of each input.
using InputShapes = std::function<std::vector<Shape>(GraphBuilder&)>;
using ProgramMaker = FunctionRef<Program(const InputShapes&)>;

/// The model's inputs and program. An axis of an input is declared fixed only if the graph admits no other size.
/// The program reads `inputs`, and the others among `all_inputs` become optional.
ImportedModel import_with_shapes(const std::vector<Variable>& inputs, const std::vector<Variable>& all_inputs,
                                 const ImportOptions& options, ProgramMaker make);

}  // namespace ferrule::paddle
