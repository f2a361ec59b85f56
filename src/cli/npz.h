#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/tensor.h"

/// NumPy's format for several arrays: a zip archive of .npy files.
namespace ferrule::cli {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// Members may be compressed.
NamedTensors parse_npz(std::string_view contents);
void write_npz(const std::string& path, const NamedTensors& tensors);

}  // namespace ferrule::cli
