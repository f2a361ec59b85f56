#pragma once

#include "importers/onnx/converter_table.h"

namespace ferrule::onnx {

/// Throws one error that lists every operator with no converter, those in subgraphs and functions included. Also
/// refuses opsets that are too new, and functions that cannot be inlined.
void check_support(const Model& model, const ConverterTable& converters, const ImportOptions& options);

}  // namespace ferrule::onnx
