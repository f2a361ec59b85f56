#pragma once

#include <filesystem>
#include <map>
#include <span>

#include "ffi/registry.h"

/// Users' kernels as operators of a model.
namespace ferrule::plugin_api {

/// The text of a kernel script, with the name that errors call it by.
struct KernelFile {
  std::string name;
  std::string text;
};

KernelFile read_kernel_file(const std::filesystem::path& path);

/// The operators that a script defines, by name, each as `ImportOptions::operators` describes.
std::map<std::string, ffi::Function> operators_in(const KernelFile& file);
/// Those of `files`, and under them those of the registry.
std::map<std::string, ffi::Any> custom_operators(const ffi::Registry& registry, std::span<const KernelFile> files);

}  // namespace ferrule::plugin_api
