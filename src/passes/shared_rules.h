#pragma once

#include "graph/match.h"
#include "ops/broadcast.h"
#include "ops/index_maps.h"

/// Rules for the chains that more than one pass can leave behind.
namespace ferrule::passes {

/// reshape(reshape(x, a), b) = reshape(x, b)
inline Value merge_reshapes(Value y) {
  const auto inner = match<ops::Reshape>(match<ops::Reshape>(y)[0]);
  return inner ? ops::reshape(inner[0], y.shape()) : Value();
}

/// broadcast(broadcast(x, a), b) = broadcast(x, b)
inline Value merge_broadcasts(Value y) {
  const auto inner = match<ops::Broadcast>(match<ops::Broadcast>(y)[0]);
  return inner.is_unconditional() ? ops::broadcast(inner[0], y.shape()) : Value();
}

}  // namespace ferrule::passes
