#pragma once

#include "tuning/testbed.h"

namespace ferrule::tuning {

/// Every layer of the model, in float32. Those that can be in int8 have a coding, from the inputs that they get on the
/// samples that are not held aside.
std::vector<LayerChoice> calibrate(const Testbed& testbed);

/// The output error that each layer causes when it alone is in int8, or 0 for one that has no coding. It takes one
/// compile. `progress` is told how many layers are done.
std::vector<double> sensitivities(const Testbed& testbed, std::vector<LayerChoice> layers,
                                  FunctionRef<void(size_t)> progress);

}  // namespace ferrule::tuning
