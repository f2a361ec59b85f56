#pragma once

#include "graph/builder.h"

/// Reading and writing by ranges, by tuples of indices and by masks.
namespace ferrule::idioms {

/// As `ops::slice_axis`, and an error unless the range lies inside the axis.
Value cropped(Value x, int64_t axis, const Dim& start, const Dim& size);
/// `x` so many times over along each axis.
Value tiled(Value x, Shape times);

/// As `ops::scatter`, with checked indices. `combine` may also be "mean", and bools may be added or multiplied.
Value scatter(Value x, Value indices, Value updates, int64_t axis, std::string combine);

// The last axis of `tuples` has a known size, and holds one index for each of the leading axes of `x`.
/// The first `batch_rank` axes are common to both, and the indices are for those after them.
Value gather_nd(Value x, Value tuples, int64_t batch_rank = 0);
Value scatter_nd(Value x, Value tuples, Value updates, std::string combine);

/// As an int64 scalar.
Value count_true(Value mask);
// An importer that keeps track of where sizes come from reads `count_true` itself, and passes that as `count`.
/// The positions at which a vector of bools is true.
Value true_positions(Value mask, Dim count = {});
/// The coordinates at which a tensor of bools is true, as [axes, count].
Value non_zero(Value mask, Dim count = {});
/// For consecutive runs of these lengths, the number of the run that each element is in: [2, 0, 1] gives [0, 0, 2].
Value run_numbers(Value lengths);

}  // namespace ferrule::idioms
