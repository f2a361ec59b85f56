#pragma once

#include "graph/match.h"
#include "ops/broadcast.h"
#include "ops/index_maps.h"

/// Rules for the chains that more than one pass can leave behind.
namespace ferrule::passes {

/// reshape(reshape(x, a), b) = reshape(x, b)
inline Value merge_reshapes(Value y) {
  const auto outer = match<ops::Reshape>(y);
  const auto inner = match<ops::Reshape>(outer[0]);
  if (!inner) return {};
  if (!inner.is_unconditional()) {
    // One reshape can make the check of either at run time, but not those of both.
    if (!outer.is_unconditional()) return {};
    y.builder().absorb_origin(*inner.node);
  }
  return ops::reshape(inner[0], y.shape());
}

/// broadcast(broadcast(x, a), b) = broadcast(x, b)
inline Value merge_broadcasts(Value y) {
  const auto inner = match<ops::Broadcast>(match<ops::Broadcast>(y)[0]);
  return inner.is_unconditional() ? ops::broadcast(inner[0], y.shape()) : Value();
}

}  // namespace ferrule::passes
