#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "loop/arithmetic.h"

namespace ferrule {

/// The size of an axis: an int64 expression of the program's symbols. Those in a value's type are simplified.
using Dim = loop::Expr;
using Shape = std::vector<Dim>;
/// The position of one element.
using Index = std::vector<loop::Expr>;
/// Axis numbers, counted from 0; or one fixed number for each axis.
using Axes = std::vector<int64_t>;

struct TensorType {
  DType dtype = DType::F32;
  Shape shape;

  int64_t rank() const { return std::ssize(shape); }
  /// A negative axis counts from the end.
  const Dim& dim(int64_t axis) const;
};

Shape to_shape(std::span<const int64_t> sizes);
/// The sizes, if all are known.
std::optional<std::vector<int64_t>> fixed_sizes(const Shape& shape);
Shape simplified(Shape shape);
/// The number of elements.
Dim product(std::span<const Dim> shape);

/// The sizes of some axes.
Shape sizes_of(const Shape& shape, const Axes& axes);
bool all_are(const Shape& sizes, int64_t value);
inline bool is_symbol(const Dim& dim) { return dim.operation() == loop::Operation::Variable; }

bool same(const Shape& a, const Shape& b);
bool same(const TensorType& a, const TensorType& b);

/// "[n, 3]" and "f32[n, 3]"
std::string to_string(const Shape& shape);
std::string to_string(const TensorType& type);

/// Throws unless the axis is from 0 to rank - 1.
void require_axis(int64_t axis, int64_t rank);
/// Counts a negative axis from the end, and throws if there is no such axis.
int64_t normalise_axis(int64_t axis, int64_t rank);
/// 0, 1, ..., rank - 1
Axes all_axes(int64_t rank);

/// Row-major order, there and back.
loop::Expr flatten(const Index& index, const Shape& shape);
Index unflatten(loop::Expr offset, std::span<const Dim> shape);

}  // namespace ferrule
