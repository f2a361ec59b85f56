#include "ops/nn/common.h"

#include "loop/simplify.h"
#include "ops/require.h"

namespace ferrule::ops {

Shape spatial_shape(Value x) {
  if (x.rank() < 3) throw model_error("{} has no spatial axis after its batch and channels", to_string(x.type()));
  return {x.shape().begin() + 2, x.shape().end()};
}

Axes axes_from(int64_t first, int64_t rank) {
  Axes axes = all_axes(rank);
  std::erase_if(axes, [&](int64_t axis) { return axis < first; });
  return axes;
}

Value along_axis(Value vector, int64_t axis, int64_t rank) {
  require_rank(vector, 1, "a parameter");
  Shape shape(rank - normalise_axis(axis, rank), 1);
  shape.front() = vector.dim(0);
  return reshape(vector, std::move(shape));
}

Value merge_trailing_axes(Value x, int64_t first) {
  first = normalise_axis(first, x.rank());
  Shape shape(x.shape().begin(), x.shape().begin() + first);
  shape.push_back(product(std::span(x.shape()).subspan(first)));
  return reshape(x, std::move(shape));
}

Value split_axis(Value x, int64_t axis, const Shape& sizes) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + normalise_axis(axis, x.rank())), sizes.begin(), sizes.end());
  return reshape(x, std::move(shape));
}

Shape joined(std::initializer_list<Shape> parts) {
  Shape all;
  for (const Shape& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

void require_float(Value x, std::string_view what) {
  if (!is_float(x.dtype())) throw model_error("{} must be a float tensor, not {}", what, to_string(x.type()));
}

void require_rank(Value x, int64_t rank, std::string_view what) {
  if (x.rank() != rank)
    throw model_error("{} must have rank {}, but its shape is {}", what, rank, to_string(x.shape()));
}

Value with_shape(Value x, const Shape& shape, std::string_view what) {
  require_rank(x, std::ssize(shape), what);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (loop::can_prove(x.dim(axis) != shape[axis])) {
      throw model_error("{} must have the shape {}, not {}", what, to_string(simplified(shape)), to_string(x.shape()));
    }
    x = require(x, x.dim(axis) == shape[axis], fmt::format("axis {} of {} must have size {{}}, not {{}}", axis, what),
                {shape[axis], x.dim(axis)});
  }
  return reshape(x, shape);
}

Values present(Values inputs) {
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  return inputs;
}

}  // namespace ferrule::ops
