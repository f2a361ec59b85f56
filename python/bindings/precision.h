#pragma once

#include <nanobind/nanobind.h>

#include "driver/options.h"

/// The options and the report of `precision="auto"`.
namespace ferrule::python {

void bind_precision_options(nanobind::class_<driver::Options>& options);

nanobind::dict report_of(const driver::PrecisionChoice& choice);

}  // namespace ferrule::python
