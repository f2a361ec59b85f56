#pragma once

#include "arrays.h"
#include "runtime/port.h"

/// Between Python's dicts and the values of a port that has a `key_dtype`.
namespace ferrule::python {

/// Takes a dict, or a list of them if the port is a sequence.
ffi::Any maps_from(nb::handle object, const runtime::Port& port);

/// Gives a dict, or a list of them, whose keys and values are Python's own numbers and strings.
nb::object dicts_from(const ffi::Any& value, const runtime::Port& port);

}  // namespace ferrule::python
