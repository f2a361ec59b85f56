#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/tensor.h"
#include "runtime/port.h"

/// The files that arrays are read from and written to.
namespace ferrule::arguments {

// .npy is NumPy's format for one array, with NumPy's own numeric types and fixed-width strings.

/// Either byte order and either layout will do. Pickled objects are refused.
Tensor parse_npy(std::string_view contents);

/// A type that NumPy lacks is widened to one that holds every value: float32, int8 or uint8.
std::string format_npy(const Tensor& tensor);

// .npz is NumPy's format for several arrays: a zip archive of .npy files.

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// Members may be compressed.
NamedTensors parse_npz(std::string_view contents);
void write_npz(const std::string& path, const NamedTensors& tensors);

// Each .pb file of ONNX's test data holds one value.

/// A TensorProto, with the name that it gives itself. That may be empty.
std::pair<std::string, Tensor> read_pb_tensor(const std::filesystem::path& path);

/// A TensorProto, SequenceProto, MapProto or OptionalProto. The bytes do not say which, so the port does.
ffi::Any read_pb_value(const std::filesystem::path& path, const runtime::Port& port);

// An argument names a file in any of these formats.

/// The file of an argument "FILE" or "NAME=FILE".
std::string file_named_by(const std::string& argument);
NamedTensors read_arrays(const std::vector<std::string>& arguments);

}  // namespace ferrule::arguments
