#pragma once

#include <optional>

#include "graph/value.h"

namespace ferrule::ops {

/// The one element of a constant.
inline std::optional<double> lone_number_in(Value value) {
  const Tensor& constant = value.constant();
  return constant && constant.size() == 1 ? std::optional(constant.at(0).real()) : std::nullopt;
}

}  // namespace ferrule::ops
