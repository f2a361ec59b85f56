#pragma once

#include <nanobind/nanobind.h>

#include "base/error.h"

/// The parts of the extension module ferrule._core, which python/ferrule/_core.pyi describes.
namespace ferrule::python {

namespace nb = nanobind;

void bind_errors();
void bind_functions(nb::module_& module);
void bind_kernels(nb::module_& module);
void bind_options(nb::module_& module);
void bind_model(nb::module_& module);
void bind_pytorch(nb::module_& module);
void bind_stream(nb::module_& module);
void bind_session(nb::module_& module);

/// The Error that carries a Python exception through native code. The exception is raised again if that Error comes
/// back to Python on this thread.
Error error_from(const nb::python_error& exception);

}  // namespace ferrule::python
