#pragma once

#include <filesystem>
#include <string_view>

namespace ferrule::cli {

/// A file is replaced once the new one is whole. A pipe or a terminal, such as /dev/stdout may be, is written to.
void write_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace ferrule::cli
