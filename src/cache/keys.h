#pragma once

#include <optional>
#include <string>

#include "os/model_files.h"
#include "target/target.h"

/// Digests of the things that compiled code depends on.
namespace ferrule::cache {

/// Of all Ferrule's sources and the version of LLVM. The build generates this function.
std::string_view build_digest();

/// Of that, and this CPU.
std::string platform_digest();

std::string target_digest(const Target& target);

/// Of the contents of the model's own file.
std::string program_digest(const ModelSource& source);
/// Of the contents of all the files that the model has been read from so far. Their names play no part.
std::string source_digest(const ModelSource& source);

/// The other files that it has been read from, by their paths from its folder.
std::vector<std::string> data_files(const ModelSource& source);
/// Throws if the file cannot be read.
std::string data_file_digest(const ModelSource& source, const std::string& name);

}  // namespace ferrule::cache
