#pragma once

#include <span>
#include <vector>

#include "precision/choice.h"

/// Trading speed for accuracy, on the assumption that the layers' times add up, and their errors too.
namespace ferrule::tuning {

using precision::Format;

/// One way to run a layer.
struct Offer {
  Format format = Format::Float32;
  double seconds_saved = 0;
  double error = 0;  ///< Above 0, except in float32.
};

/// The lower precisions in which a layer is faster than in float32.
using Offers = std::vector<Offer>;

struct Plan {
  std::vector<Format> formats;  ///< One for each layer.
  double seconds_saved = 0;
};

/// From the fastest plan to the one that is all float32. Each gives up the least time for the error that it removes.
std::vector<Plan> plans_by_speed(std::span<const Offers> layers);

}  // namespace ferrule::tuning
