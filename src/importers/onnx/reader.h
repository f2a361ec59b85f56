#pragma once

#include "importers/onnx/model.h"

namespace ferrule::onnx {

/// Throws a model error that says what is wrong with the file.
Model read_model(const ModelSource& source);

}  // namespace ferrule::onnx
