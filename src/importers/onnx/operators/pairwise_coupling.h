#pragma once

#include "graph/builder.h"

namespace ferrule::onnx {

/// The probability of each class, [classes, rows], from `odds[i, j, row]`, which is the probability of class i given
/// that it is i or j, and 0 where i is j.
///
/// This is the second method of Wu, Lin and Weng (2004). It stops where LIBSVM and ONNX Runtime do, which is long
/// before it has converged, so an exact solution would disagree with them.
Value couple_pairwise(Value odds);

}  // namespace ferrule::onnx
