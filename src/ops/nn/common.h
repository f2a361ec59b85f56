#pragma once

#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/sources.h"

/// The small steps that the neural-network composites share. Images are [batch, channels, space...].
namespace ferrule::ops {

/// The sizes after the batch and the channels. Throws if there are none.
Shape spatial_shape(Value x);
/// first, first + 1, ..., rank - 1
Axes axes_from(int64_t first, int64_t rank);
inline Axes spatial_axes(Value x) { return axes_from(2, x.rank()); }
inline Value channels_last(Value x) { return move_axis(x, 1, -1); }
inline Value channels_first(Value x) { return move_axis(x, -1, 1); }

/// A vector laid along one axis of a tensor of this rank, so that it broadcasts against that tensor.
Value along_axis(Value vector, int64_t axis, int64_t rank);
/// Makes one axis of those from `first` on.
Value merge_trailing_axes(Value x, int64_t first);
/// Makes several axes of one.
Value split_axis(Value x, int64_t axis, const Shape& sizes);
/// One position of an axis, without that axis.
inline Value entry(Value x, int64_t axis, const Dim& position) {
  return squeeze(slice_axis(x, axis, position, 1), {axis});
}
Shape joined(std::initializer_list<Shape> parts);

/// A narrow float as float32, so that a composite rounds once, at its end.
inline Value widened(Value x) { return cast(x, accumulator_for(x.dtype())); }
/// A size as a scalar of the same element type as `like`.
inline Value size_like(Value like, const Dim& size) { return from_contents(like.builder(), like.dtype(), {size}, {}); }

void require_float(Value x, std::string_view what);
void require_rank(Value x, int64_t rank, std::string_view what);
/// `x` with this shape. A size that is known to differ is an error now; the others are checked at run time.
Value with_shape(Value x, const Shape& shape, std::string_view what);

/// The inputs of a composite, less the optional ones at the end that are absent.
Values present(Values inputs);

}  // namespace ferrule::ops
