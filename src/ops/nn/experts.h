#pragma once

#include "graph/builder.h"

namespace ferrule::ops {

/// The layers of one expert, from [rows, features] to [rows, outputs].
using Expert = FunctionRef<Value(Value rows, const Dim& expert)>;

/// Takes each token of [tokens, features] through the experts that its row of `chosen` names, which must differ and be
/// below `count`. The result is [tokens, choices, outputs]. An expert takes its tokens together, and one that no token
/// chose does not run.
Value through_experts(Value tokens, Value chosen, int64_t count, Expert expert);

}  // namespace ferrule::ops
