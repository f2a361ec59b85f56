#pragma once

#include "base/function_ref.h"
#include "graph/op.h"

namespace ferrule {

/// The operator with `change` applied to every size in its fields.
Op transform_dims(const Op& op, FunctionRef<Dim(const Dim&)> change);

}  // namespace ferrule
