#pragma once

#include <filesystem>

#include "cli/port_arrays.h"
#include "runtime/port.h"

/// Inputs and expected outputs, from ONNX's test folders.
namespace ferrule::cli {

bool is_folder(const std::filesystem::path& path);

/// The folders test_data_set_N in `folder`, in order, or else the folder itself if it is such a data set.
std::vector<std::filesystem::path> data_sets_in(const std::filesystem::path& folder);

/// From the files input_N.pb: a value for each port, with none for those left out.
std::vector<ffi::Any> read_data_set_inputs(const std::filesystem::path& data_set, std::span<const runtime::Port> ports);
/// From the files output_N.pb.
NamedValues read_data_set_outputs(const std::filesystem::path& data_set, std::span<const runtime::Port> ports);

}  // namespace ferrule::cli
