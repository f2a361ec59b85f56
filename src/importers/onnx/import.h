#pragma once

#include "importers/import.h"

namespace ferrule::ffi {
class Registry;
}

namespace ferrule::onnx {

ImportedModel import_model(const ModelSource& source, const ImportOptions& options = {});

/// Registers `import_model` as "importer.onnx".
void add_importer(ffi::Registry& registry);

struct SupportedOperator {
  std::string domain;  ///< Empty for the default one.
  std::string name;
  int64_t first_opset = 1;
};

/// Sorted by domain, then name.
std::vector<SupportedOperator> supported_operators();

}  // namespace ferrule::onnx
