#pragma once

#include "importers/onnx/model.h"

namespace ferrule::onnx {

/// How deep subgraphs, types and calls of functions may nest.
inline constexpr int max_nesting = 64;

/// Throws a model error that says what is wrong with the file, or what it is instead.
Model read_model(const ModelSource& source);

}  // namespace ferrule::onnx
