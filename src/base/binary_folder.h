#pragma once

#include <filesystem>

namespace ferrule {

/// The folder of the executable or shared library that holds Ferrule, with links resolved. What is loaded on demand is
/// found from there.
std::filesystem::path binary_folder();

}  // namespace ferrule
