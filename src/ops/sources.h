#pragma once

#include "graph/builder.h"

/// Tensors that are made from nothing, and the way from a tensor back to a size.
namespace ferrule::ops {

struct Constant {
  static constexpr std::string_view name = "constant";
  Tensor value;
  static constexpr auto fields = std::tuple{field("value", &Constant::value)};

  TensorType infer(Inference& inference) const;
};

/// A small tensor whose elements, all of one type, are expressions of the symbols.
struct Sizes {
  static constexpr std::string_view name = "sizes";
  std::vector<Dim> values;
  Axes shape;
  static constexpr auto fields = std::tuple{field("values", &Sizes::values), field("shape", &Sizes::shape)};

  TensorType infer(Inference& inference) const;
  Formula lower(const Index& at) const;
};

/// The int64 vector 0, 1, ..., count - 1.
struct Iota {
  static constexpr std::string_view name = "iota";
  Dim count;
  static constexpr auto fields = std::tuple{field("count", &Iota::count)};

  TensorType infer(Inference& inference) const;
  Formula lower(const Index& at) const;
};

/// Binds one symbol to each element of an int64 tensor of fixed size. The run fails if one is outside its bounds.
struct ReadSizes {
  static constexpr std::string_view name = "read_sizes";
  std::vector<Dim> symbols;
  static constexpr auto fields = std::tuple{field("symbols", &ReadSizes::symbols)};

  std::vector<TensorType> infer(Inference& inference, const TensorType& x) const;
};

Value constant(GraphBuilder& graph, Tensor value);
Value scalar(GraphBuilder& graph, DType dtype, double value);
/// A scalar of the same element type as `like`.
Value scalar_like(Value like, double value);
/// A constant if all the values are.
Value from_contents(GraphBuilder& graph, DType dtype, std::vector<Dim> values, Axes shape);
/// An int64 scalar, and an int64 vector.
Value size_value(GraphBuilder& graph, const Dim& size);
Value shape_value(GraphBuilder& graph, const Shape& sizes);
Value iota(GraphBuilder& graph, const Dim& count);

/// The elements of an integer tensor of fixed size, as int64 expressions: its contents where those are known, and
/// otherwise new symbols that are bound at run time.
std::vector<Dim> read_sizes(Value x, loop::Interval bounds = {});

}  // namespace ferrule::ops
