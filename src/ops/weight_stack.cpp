#include "ops/weight_stack.h"

#include "graph/match.h"
#include "loop/simplify.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/products.h"

namespace ferrule::ops {

std::optional<WeightStack> WeightStack::behind(Value value) {
  if (const Tensor weights = constant_behind(value)) return WeightStack{weights};
  const auto cast = match<Cast>(value);
  const auto slice = match<Slice>(cast ? cast[0] : value);
  if (!slice || value.rank() != 2) return std::nullopt;

  const Tensor matrices = cast ? slice[0].constant() : constant_behind(slice[0]);
  const int64_t rows = value.dim(0).integer().value_or(0);
  if (!matrices || rows == 0 || matrices.shape()[0] % rows != 0) return std::nullopt;
  const bool takes_whole_rows = value.dim(1).is(matrices.shape()[1]) && slice->steps[0].is(1) && slice->steps[1].is(1);
  const std::optional<Dim> chosen = loop::divide_exactly(slice->starts[0], rows);
  if (!takes_whole_rows || !chosen) return std::nullopt;
  return WeightStack{matrices, matrices.shape()[0] / rows, *chosen};
}

Value matrix_of_stack(Value matrices, const Dim& count, const Dim& chosen) {
  const Dim rows = loop::simplify(loop::floor_div(matrices.dim(0), count));
  return slice_axis(matrices, 0, chosen * rows, rows);
}

}  // namespace ferrule::ops
