#pragma once

#include <algorithm>
#include <utility>

#include "graph/match.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/nn/common.h"
#include "ops/products.h"

/// For the passes that do a matmul or a convolution in another element type.
namespace ferrule::passes {

/// The constant that `value` is, or is widened from if that is a narrow float. A false tensor otherwise.
inline Tensor stored_weights(Value value) {
  const Tensor weights = ops::constant_behind(value);
  return weights && (value.constant() || is_narrow_float(weights.dtype())) ? weights : Tensor();
}

/// `x` with `fill` where the convolution has padding, which it then has no longer. The axes that the window moves along
/// start at `first_axis`.
template <typename Convolution>
Value padded_for(Convolution& settings, Value x, int64_t first_axis, Value fill) {
  if (all_are(settings.before, 0) && all_are(settings.after, 0)) return x;
  const auto take = [&](Shape& amounts) {
    Shape for_all_axes(x.rank(), int64_t{0});
    std::ranges::copy(amounts, for_all_axes.begin() + first_axis);
    std::ranges::fill(amounts, Dim(int64_t{0}));
    return for_all_axes;
  };
  return ops::pad(x, take(settings.before), take(settings.after), fill);
}

}  // namespace ferrule::passes
