#include "graph/type.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "loop/printer.h"
#include "loop/simplify.h"

namespace ferrule {

const Dim& TensorType::dim(int64_t axis) const { return shape[normalise_axis(axis, rank())]; }

Shape to_shape(std::span<const int64_t> sizes) { return simplified({sizes.begin(), sizes.end()}); }

std::optional<std::vector<int64_t>> fixed_sizes(const Shape& shape) {
  std::vector<int64_t> sizes;
  for (const Dim& dim : shape) {
    if (!dim.integer()) return std::nullopt;
    sizes.push_back(*dim.integer());
  }
  return sizes;
}

Shape simplified(Shape shape) {
  for (Dim& dim : shape) dim = loop::simplify(dim);
  return shape;
}

Dim product(std::span<const Dim> shape) {
  return loop::simplify(std::accumulate(shape.begin(), shape.end(), Dim(int64_t{1}), std::multiplies<>()));
}

Shape sizes_of(const Shape& shape, const Axes& axes) {
  Shape sizes;
  for (const int64_t axis : axes) sizes.push_back(shape[axis]);
  return sizes;
}

bool all_are(const Shape& sizes, int64_t value) {
  return std::ranges::all_of(sizes, [&](const Dim& size) { return size.is(value); });
}

bool same(const Shape& a, const Shape& b) { return std::ranges::equal(a, b, loop::ExprSame()); }
bool same(const TensorType& a, const TensorType& b) { return a.dtype == b.dtype && same(a.shape, b.shape); }

std::string to_string(const Shape& shape) {
  std::string text;
  for (const Dim& dim : shape) text += (text.empty() ? "" : ", ") + loop::to_string(dim);
  return "[" + text + "]";
}

std::string to_string(const TensorType& type) { return std::string(name_of(type.dtype)) + to_string(type.shape); }

void require_axis(int64_t axis, int64_t rank) {
  if (axis < 0 || axis >= rank) throw model_error("a tensor of rank {} has no axis {}", rank, axis);
}

int64_t normalise_axis(int64_t axis, int64_t rank) {
  if (axis < 0 && axis >= -rank) axis += rank;
  require_axis(axis, rank);
  return axis;
}

Axes all_axes(int64_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

loop::Expr flatten(const Index& index, const Shape& shape) {
  loop::Expr offset = int64_t{0};
  for (size_t axis = 0; axis < index.size(); ++axis) offset = offset * shape[axis] + index[axis];
  return loop::simplify(offset);
}

Index unflatten(loop::Expr offset, std::span<const Dim> shape) {
  const auto outermost = std::ranges::find_if(shape, [](const Dim& dim) { return !dim.is(1); }) - shape.begin();
  Index index(shape.size(), loop::simplify(0));
  for (int64_t axis = std::ssize(shape) - 1; axis >= outermost; --axis) {
    index[axis] = loop::simplify(axis == outermost ? offset : offset % shape[axis]);
    offset = loop::floor_div(offset, shape[axis]);
  }
  return index;
}

}  // namespace ferrule
