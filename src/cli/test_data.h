#pragma once

#include <filesystem>
#include <map>

#include "arguments/array_files.h"
#include "runtime/port.h"

/// Inputs and expected outputs, from ONNX's test folders and from arrays.
namespace ferrule::cli {

using NamedValues = std::map<std::string, ffi::Any>;

bool is_folder(const std::filesystem::path& path);

/// The folders test_data_set_N in `folder`, in order, or else the folder itself if it is such a data set.
std::vector<std::filesystem::path> data_sets_in(const std::filesystem::path& folder);

/// From the files input_N.pb: a value for each port, with none for those left out.
std::vector<ffi::Any> read_data_set_inputs(const std::filesystem::path& data_set, std::span<const runtime::Port> ports);
/// From the files output_N.pb.
NamedValues read_data_set_outputs(const std::filesystem::path& data_set, std::span<const runtime::Port> ports);

/// Puts the items "y.0", "y.1" and so on of each sequence among the ports back together.
NamedValues as_outputs(const arguments::NamedTensors& tensors, std::span<const runtime::Port> ports);

}  // namespace ferrule::cli
