#pragma once

#include "driver/options.h"
#include "importers/import.h"

namespace ferrule::driver {

/// Applies the options that change a decoder's inputs and outputs: `last_position` and `kv_cache`.
ImportedModel with_decoder_options(ImportedModel model, const Options& options);

}  // namespace ferrule::driver
