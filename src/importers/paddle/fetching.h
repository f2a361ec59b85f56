#pragma once

#include <span>

#include "importers/paddle/model.h"

namespace ferrule::paddle {

/// Takes out the inputs that no value in `fetch` depends on, with the operations and outputs that depend on those. It
/// has to be done here, since a Program no longer shows whose shape a size was read from.
void drop_unneeded_inputs(Model& model, std::span<const std::string> fetch);

}  // namespace ferrule::paddle
