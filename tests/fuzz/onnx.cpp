#include "fuzz.h"
#include "importers/importer.h"

void parse(std::string_view bytes) {
  ferrule::onnx_importer().read.call(ferrule::ModelSource{bytes}, ferrule::ImportOptions());
}
