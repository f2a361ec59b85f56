#include "fuzz.h"
#include "importers/importer.h"

/// The bytes are an archive, or the JSON of a graph alone, which no checksum shields from mutations.
void parse(std::string_view bytes) {
  ferrule::aten_importer().read.call(ferrule::ModelSource{bytes}, ferrule::ImportOptions());
}
