#pragma once

#include "conversion.h"

namespace ferrule::cudnn {

/// The function that Ferrule calls to run a network whose sizes are all known.
api::Value build_engine(const Network& network);

}  // namespace ferrule::cudnn
