#pragma once

#include "graph/builder.h"

/// The operations that every format takes from NumPy, in terms of Ferrule's own.
namespace ferrule::idioms {

/// Whether a number is known not to be negative. An importer may know more of that than `can_prove` does.
using SignTest = FunctionRef<bool(const Dim&)>;

/// Some exporters keep shapes in int32. A size that has been there and back must still be seen to be the same size.
Dim without_narrowing(const Dim& size);

/// In `shape`, -1 stands for whatever is left, and 0 for the input's size on that axis unless `allow_zero`. An entry
/// that is computed from the sizes of tensors stands for itself, so that an empty batch keeps the shape that was meant.
Value reshape(Value x, Shape shape, bool allow_zero, SignTest is_never_negative);

/// The positions start, start + step, ... on one axis.
struct Span {
  Dim start;
  Dim length;
  Dim step;
};
/// What Python's [start:end:step] picks from an axis of this size.
Span span_of(const Dim& size, const Dim& start, const Dim& end, const Dim& step, SignTest is_never_negative);

/// As Python's x[start:end:step] on each of the axes. No steps means steps of 1.
Value slice(Value x, const Axes& axes, const Shape& starts, const Shape& ends, Shape steps, SignTest is_never_negative);
Value flipped(Value x, int64_t axis);
/// Consecutive parts of an axis, whose sizes must add up to its own.
Values split(Value x, int64_t axis, const Shape& sizes);

/// Pads with the tensor's own elements, by "edge", "wrap" or "reflect". A negative amount cuts first.
Value pad_from_inside(Value x, const Shape& before, const Shape& after, std::string_view mode);

/// Counted from the front, in order, and each once.
Axes distinct_axes(Axes axes, int64_t rank);

/// The k largest or smallest elements along an axis in order, and their positions.
Values top_k(Value x, const Dim& k, int64_t axis, bool largest);
/// The distinct slices along an axis, in ascending order or else as they first appear. Then the first position of each,
/// the place of every slice among them, and how often each occurs.
Values unique(Value x, int64_t axis, bool sorted);
/// Where the first or `last` Min or Max lies on an axis, which stays with size 1. A NaN counts as the extreme.
Value position_of(loop::Operation extreme, Value x, int64_t axis, bool last = false);

Value einsum(const std::string& equation, const Values& operands);

}  // namespace ferrule::idioms
