#pragma once

#include "importers/importer.h"

namespace ferrule::onnx {

Survey survey(const ModelSource& source, const ImportOptions& options);

}  // namespace ferrule::onnx
