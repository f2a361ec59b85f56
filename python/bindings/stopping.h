#pragma once

#include <nanobind/nanobind.h>

#include "base/function_ref.h"
#include "runtime/settings.h"

namespace ferrule::python {

/// Calls `run` without the GIL. Python's signal handlers get their turn meanwhile, and what one raises, as Ctrl-C's
/// does, stops the run and is raised here.
void run_interruptibly(runtime::RunOptions options, FunctionRef<void(const runtime::RunOptions&)> run);

/// The same for work that is no run, such as a compile.
void work_interruptibly(FunctionRef<void()> work);

void bind_cancel_token(nanobind::module_& module);

}  // namespace ferrule::python
