#pragma once

#include "graph/builder.h"

/// Operators that only move elements.
namespace ferrule::ops {

struct Identity {
  static constexpr std::string_view name = "identity";
  static constexpr auto fields = std::tuple{};

  TensorType infer(Inference& inference, const TensorType& x) const;
  Formula lower(const Index& at, const Operand& x) const;
};

/// The same elements in the same row-major order.
struct Reshape {
  static constexpr std::string_view name = "reshape";
  Shape shape;
  static constexpr auto fields = std::tuple{field("shape", &Reshape::shape)};

  TensorType infer(Inference& inference, const TensorType& x) const;
  Formula lower(const Index& at, const Operand& x) const;
};

/// Axis i of the result is axis `permutation[i]` of the input.
struct Transpose {
  static constexpr std::string_view name = "transpose";
  Axes permutation;
  static constexpr auto fields = std::tuple{field("permutation", &Transpose::permutation)};

  TensorType infer(Inference& inference, const TensorType& x) const;
  Formula lower(const Index& at, const Operand& x) const;
};

/// y[i] = x[starts + i * steps] on every axis, for i below `sizes`. A step may be negative.
struct Slice {
  static constexpr std::string_view name = "slice";
  Shape starts;
  Shape sizes;
  Shape steps;
  static constexpr auto fields =
      std::tuple{field("starts", &Slice::starts), field("sizes", &Slice::sizes), field("steps", &Slice::steps)};

  TensorType infer(Inference& inference, const TensorType& x) const;
  Formula lower(const Index& at, const Operand& x) const;
};

struct Concat {
  static constexpr std::string_view name = "concat";
  int64_t axis = 0;
  static constexpr auto fields = std::tuple{field("axis", &Concat::axis)};

  TensorType infer(Inference& inference, std::span<const TensorType> parts) const;
  Formula lower(const Index& at, std::span<const Operand> parts) const;
};

/// Surrounds a tensor with a scalar. A negative amount cuts instead. Padding with the tensor's own elements is a
/// gather.
struct Pad {
  static constexpr std::string_view name = "pad";
  Shape before;
  Shape after;
  static constexpr auto fields = std::tuple{field("before", &Pad::before), field("after", &Pad::after)};

  TensorType infer(Inference& inference, const TensorType& x, const TensorType& fill) const;
  Formula lower(const Index& at, const Operand& x, const Operand& fill) const;
};

// In the functions below a negative axis counts from the end. All but `identity` add no node that would do nothing.

Value identity(Value x);
Value reshape(Value x, Shape shape);
/// `axes` are those of the result.
Value unsqueeze(Value x, Axes axes);
Value squeeze(Value x, Axes axes);
Value transpose(Value x, Axes permutation);
Value move_axis(Value x, int64_t from, int64_t to);
Value slice(Value x, Shape starts, Shape sizes, Shape steps);
Value slice_axis(Value x, int64_t axis, const Dim& start, const Dim& size, const Dim& step = 1);
Value concat(Values parts, int64_t axis);
Value pad(Value x, Shape before, Shape after, Value fill);

/// Sorted, counted from 0, and free of repeats or else an error.
Axes normalise_axes(Axes axes, int64_t rank);
Axes inverse_permutation(const Axes& permutation);
/// Whether two shapes differ only by axes of size 1.
bool differ_by_unit_axes(const Shape& a, const Shape& b);
/// If a reshape only splits axes, and adds or drops those of size 1: for each axis of `from`, where its run of axes in
/// `to` ends. Such a reshape needs no division to find an element's source.
std::optional<Axes> split_axes(const Shape& from, const Shape& to);

/// Item i of the result is `items[permutation[i]]`.
template <typename Items>
Items permuted(const Items& items, const Axes& permutation) {
  Items result = items;
  for (size_t i = 0; i < permutation.size(); ++i) result[i] = items[permutation[i]];
  return result;
}

}  // namespace ferrule::ops
