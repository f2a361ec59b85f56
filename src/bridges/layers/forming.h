#pragma once

#include "bridges/group.h"
#include "bridges/partition.h"

namespace ferrule::bridges {

/// What has a say in which layers are formed.
struct LayerRules {
  const Assignment& assignment;
  FunctionRef<bool(const Node&)> is_offered;
  FunctionRef<std::string(const Origin&)> precision_of;
  FunctionRef<void(const Origin&, const std::string& reason)> refuse;
};

/// Replaces nodes by each layer that the backend accepts. The transposes and casts around a layer have no origin: they
/// are left to the passes, which cancel them or fuse them with their neighbours.
Program form_layers(const Program& program, const LayerRules& rules);

}  // namespace ferrule::bridges
