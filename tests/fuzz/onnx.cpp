#include "fuzz.h"
#include "importers/onnx/import.h"

void parse(std::string_view bytes) { ferrule::onnx::import_model({bytes}, {}); }
