#pragma once

#include "tuning/testbed.h"

namespace ferrule::tuning {

/// The fastest choice that it finds within the option `tolerance`. Only the order in which choices are tried comes from
/// estimates: the error and the speed of the result are measured. With no gain, everything stays in float32.
PrecisionChoice search_for_precision(Testbed& testbed, const Options& options);

}  // namespace ferrule::tuning
