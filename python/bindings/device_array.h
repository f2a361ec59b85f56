#pragma once

#include <nanobind/nanobind.h>

#include "base/tensor.h"

/// The class ferrule.DeviceArray.
namespace ferrule::python {

namespace nb = nanobind;

void bind_device_array(nb::module_& module);

/// Shares the memory of a tensor that is on the device.
nb::object device_array_from(const Tensor& tensor);

}  // namespace ferrule::python
