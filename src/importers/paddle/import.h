#pragma once

#include "importers/import.h"

namespace ferrule::ffi {
class Registry;
}

namespace ferrule::paddle {

/// The program that is meant by a folder or a .pdiparams file. Any other path is returned as it is.
std::filesystem::path program_path(const std::filesystem::path& path);
bool is_program(const ModelSource& source);

/// The weights are in the .pdiparams file of the same name.
ImportedModel import_model(const ModelSource& source, const ImportOptions& options);

/// Registers "importer.paddle".
void add_importer(ffi::Registry& registry);

struct SupportedOperator {
  std::string format;  ///< "json" or "pdmodel"
  std::string name;
};
std::vector<SupportedOperator> supported_operators();

}  // namespace ferrule::paddle
