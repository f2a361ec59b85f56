#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "base/tensor.h"

/// Between NumPy arrays and tensors. This is the only part that sees NumPy's C interface.
namespace ferrule::python {

namespace nb = nanobind;

void import_numpy();

/// Whether it is a NumPy array or scalar.
bool is_numpy(nb::handle object);

/// Takes whatever NumPy makes an array of, and shares its memory if that is dense, aligned and in native byte order.
/// Python's own numbers have no chosen precision, so they are rounded to `wanted` if that is a float type.
Tensor tensor_from(nb::handle object, std::optional<DType> wanted = std::nullopt);

enum class Access : uint8_t { ReadOnly, Writable };

/// Shares the tensor's memory.
nb::object array_from(const Tensor& tensor, Access access);

nb::handle numpy_dtype(DType dtype);

/// A reference that any thread may drop, whether or not it holds the GIL.
std::shared_ptr<PyObject> share(nb::object object);

/// Bytes that are not UTF-8 survive the round trip, as they do in file names.
nb::str text_from(std::string_view bytes);
std::string bytes_from(nb::handle text);

}  // namespace ferrule::python
