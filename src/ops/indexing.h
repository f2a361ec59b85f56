#pragma once

#include "graph/builder.h"

/// Reads and writes at positions that come from data. The primitives take int64 indices and hold them inside the axis,
/// so they are safe on any input and free to fuse; CheckIndices, in front of them, is what reports a bad one.
namespace ferrule::ops {

/// Fails the run unless every index is in [-size, size), and counts the negative ones from the end.
struct CheckIndices {
  static constexpr std::string_view name = "check_indices";
  Dim size;
  bool only_tests = false;  ///< If so the result is a scalar 0, for what reads the indices to wait on.
  static constexpr auto fields =
      std::tuple{field("size", &CheckIndices::size), field("only_tests", &CheckIndices::only_tests)};

  TensorType infer(Inference& inference, const TensorType& indices) const;
  void emit(ProcedureWriter& writer, const Stored& result, const Operand& indices) const;
  loop::Expr accepts(const loop::Expr& index) const;
  loop::Expr position_of(const loop::Expr& index) const;
};

/// y[i..., j..., k...] = x[i..., indices[j...], k...]
struct Gather {
  static constexpr std::string_view name = "gather";
  int64_t axis = 0;
  static constexpr auto fields = std::tuple{field("axis", &Gather::axis)};

  TensorType infer(Inference& inference, const TensorType& x, const TensorType& indices) const;
  Formula lower(const Index& at, const Operand& x, const Operand& indices) const;
};

/// y[i..., j, k...] = x[i..., indices[i..., j, k...], k...]
struct GatherElements {
  static constexpr std::string_view name = "gather_elements";
  int64_t axis = 0;
  static constexpr auto fields = std::tuple{field("axis", &GatherElements::axis)};

  TensorType infer(Inference& inference, const TensorType& x, const TensorType& indices) const;
  Formula lower(const Index& at, const Operand& x, const Operand& indices) const;
};

/// A copy of x in which, in row-major order of the updates, y[i..., indices[i..., j, k...], k...] is replaced by
/// updates[i..., j, k...] or combined with it.
struct Scatter {
  static constexpr std::string_view name = "scatter";
  int64_t axis = 0;
  std::string combine = "replace";  ///< Or "add", "mul", "min", "max".
  static constexpr auto fields = std::tuple{field("axis", &Scatter::axis), field("combine", &Scatter::combine)};

  TensorType infer(Inference& inference, const TensorType& x, const TensorType& indices,
                   const TensorType& updates) const;
  void emit(ProcedureWriter& writer, const Stored& result, const Operand& x, const Operand& indices,
            const Operand& updates) const;
  /// Where the update at `at` goes, in a result of this shape.
  Index destination(Index at, const Operand& indices, const Shape& shape) const;
  loop::Expr combined(const loop::Expr& element, const loop::Expr& update) const;
};

/// Indices of any integer type as int64 in [0, size). Those from a user's model or data always come through here.
Value check_indices(Value indices, const Dim& size);
/// The same for an index to each element that is moved. So many are not worth storing again.
Value check_element_indices(Value indices, const Dim& size);

// These take indices that are checked already, or in range by construction. A negative axis counts from the end.
Value gather(Value x, Value indices, int64_t axis);
Value gather_elements(Value x, Value indices, int64_t axis);
/// Sums and products are taken in float64 if an element may get many updates: `most_per_element`, or else all of them.
Value scatter(Value x, Value indices, Value updates, int64_t axis, std::string combine = "replace",
              const std::optional<Dim>& most_per_element = {});

}  // namespace ferrule::ops
