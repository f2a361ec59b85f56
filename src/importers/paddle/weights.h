#pragma once

#include <filesystem>

#include "importers/paddle/model.h"
#include "os/model_files.h"

namespace ferrule::paddle {

/// By the name of their variable.
using Weights = std::map<std::string, Tensor>;

/// Views of a .pdiparams file, which is opened only if there are parameters. Errors name the file and the parameter.
Weights read_weights(ModelFiles& files, const std::filesystem::path& path, std::vector<Variable> parameters);

}  // namespace ferrule::paddle
