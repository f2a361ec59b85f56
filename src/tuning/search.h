#pragma once

#include <map>

#include "tuning/testbed.h"

/// The search for a precision, and the measurements that it rests on.
namespace ferrule::tuning {

/// One minus the cosine similarity, for the output that has changed most. A change in a shape, a string or an element
/// that is not finite counts as 1. A lone number has no direction, so it counts half its relative change squared, which
/// is what the same change across a vector would give.
double output_error(std::span<const ffi::Any> outputs, std::span<const ffi::Any> exact);

/// Every layer of the model, in float32. Those that can be in int8 have a coding, from the inputs that they get on the
/// samples that are not held aside.
std::vector<LayerChoice> calibrate(const Testbed& testbed);

/// The output error that each layer causes when it alone is in int8, or 0 for one that has no coding. It takes one
/// compile. `progress` is told how many layers are done.
std::vector<double> sensitivities(const Testbed& testbed, std::vector<LayerChoice> layers,
                                  FunctionRef<void(size_t)> progress);

/// Seconds for a few of the samples together.
struct Times {
  double whole = 0;
  /// By key. A layer is absent if it did not run, or if the model does not name its nodes.
  std::map<std::string, double> layers;
};

/// The builds take turns, and each time is the least of several, which other work on the machine disturbs the least.
std::vector<Times> race(const Testbed& testbed, std::span<const Testbed::Build* const> builds);

/// The fastest choice that it finds within the option `tolerance`. Only the order in which choices are tried comes from
/// estimates: the error and the speed of the result are measured. With no gain, everything stays in float32.
PrecisionChoice search_for_precision(Testbed& testbed, const Options& options);

}  // namespace ferrule::tuning
