#pragma once

#include "graph/op.h"

namespace ferrule {

std::vector<Dim> elements_of(const Tensor& tensor);

/// Whether a tensor is small enough for its elements to be followed as expressions.
bool can_track_contents(const TensorType& type);

/// Fills in `result.contents` and `result.constant` as far as the operator's formula and its inputs' contents allow.
void derive_contents(const Op& op, const Inference& inference, ValueData& result);

}  // namespace ferrule
