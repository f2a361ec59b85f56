#pragma once

#include "driver/options.h"
#include "importers/import.h"

namespace ferrule::driver {

/// Hands the source to the importer that its contents call for.
ImportedModel import_model(const ModelSource& source, const Options& options,
                           std::optional<std::map<std::string, ffi::Any>> run_inputs = std::nullopt);

/// The importer of program text. Such a program means just what it says, so the options do not change it.
ImportedModel import_text(const ModelSource& source, const ImportOptions& options);

}  // namespace ferrule::driver
