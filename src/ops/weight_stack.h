#pragma once

#include "graph/builder.h"

namespace ferrule::ops {

/// Constant matrices of one shape, each below the last, and the one of them that a run uses, as a mixture of experts
/// picks a layer. Kernels lay all of them out when the model is compiled, and then read only that one.
struct WeightStack {
  Tensor matrices;
  int64_t count = 1;
  Dim chosen = int64_t{0};

  /// The stack of which `value` is a slice, perhaps cast. Any other constant is a stack of one.
  static std::optional<WeightStack> behind(Value value);
};

/// Matrix number `chosen` of `count`, in the form that `WeightStack::behind` finds.
Value matrix_of_stack(Value matrices, const Dim& count, const Dim& chosen);

}  // namespace ferrule::ops
