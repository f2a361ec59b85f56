#pragma once

#include "driver/dump.h"
#include "loop/stmt.h"
#include "runtime/artifact.h"

namespace ferrule::driver {

/// An artifact that has only its target and code: the host's, and the GPU's kernels if there are any.
runtime::Artifact generate_code(loop::Module module, const Target& target, int threads, Dump& dump);

}  // namespace ferrule::driver
