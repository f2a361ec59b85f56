#pragma once

#include "driver/options.h"
#include "graph/program.h"

/// The options `precision`, `keep_float32`, `samples` and `tolerance`. See docs/precision.md.
namespace ferrule::driver {

/// Throws unless they suit each other and the targets, and warns if a target lacks the precision's instructions. It is
/// called once for a model, however many variants are compiled.
void check_precision(const Options& options);

/// A misspelt name would lower the precision of what it was meant to keep. An operator that the model happens not to
/// use is no mistake.
void require_known(std::span<const std::string> kept, const ProgramInfo& info);

/// For when no backend has a layer in a lower precision. It says nothing unless the options ask a GPU for one that
/// generated kernels lack.
void warn_of_unused_gpu_precision(const Options& options);

}  // namespace ferrule::driver
