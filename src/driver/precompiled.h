#pragma once

#include "driver/options.h"
#include "runtime/format/format.h"

/// A source that is a .frl file, and so needs no compiler.
namespace ferrule::driver {

bool is_precompiled(const ModelSource& source);

/// The option `map_weights`.
runtime::WeightStorage weight_storage(const Options& options);

/// Throws an input error for an option that only a compiler could honour.
runtime::Bundle read_precompiled(const ModelSource& source, const Options& options);

}  // namespace ferrule::driver
