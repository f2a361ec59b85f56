#pragma once

#include "arrays.h"
#include "runtime/model.h"

/// Between Python's objects and the values of a model's inputs and outputs.
namespace ferrule::python {

ffi::Any input_from(nb::handle object, const runtime::Model& model, const runtime::Port& port);
nb::object output_from(const ffi::Any& value, const runtime::Port& port);

/// A `_PortRow` of _core.pyi for each.
nb::list describe(const std::vector<runtime::Port>& ports);

}  // namespace ferrule::python
