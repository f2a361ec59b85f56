#pragma once

#include <filesystem>

#include "runtime/port.h"

/// The .pb files of ONNX's test data, each of which holds one value.
namespace ferrule::cli {

/// A TensorProto, with the name that it gives itself. That may be empty.
std::pair<std::string, Tensor> read_pb_tensor(const std::filesystem::path& path);

/// A TensorProto, SequenceProto or OptionalProto. The bytes do not say which, so the port does.
ffi::Any read_pb_value(const std::filesystem::path& path, const runtime::Port& port);

}  // namespace ferrule::cli
