#pragma once

#include "conversion.h"

namespace ferrule::cudnn {

/// A constant on the GPU.
struct Weights {
  api::Value on_host;  ///< Holding it keeps its address, by which it is known, from being used again.
  api::Value on_device;
};

/// In the type for this precision. Engines for other shapes, which have the same constants, share it.
std::shared_ptr<const Weights> uploaded(const Tensor& constant, Precision precision);

}  // namespace ferrule::cudnn
