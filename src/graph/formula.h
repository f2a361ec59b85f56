#pragma once

#include <functional>
#include <vector>

#include "graph/type.h"

namespace ferrule {

/// An input as a lowering sees it. Whether an element is loaded or computed on the spot is not the lowering's concern.
struct Operand : TensorType {
  std::function<loop::Expr(const Index&)> element;

  loop::Expr operator()(const Index& index) const { return element(index); }
};

/// A tensor that lies in memory, dense and row-major.
struct Stored : TensorType {
  loop::Expr pointer;

  loop::Buffer buffer() const { return {pointer, dtype}; }
  loop::Expr offset(const Index& index) const { return flatten(index, shape); }
  loop::Expr operator()(const Index& index) const { return buffer()[offset(index)]; }
};

/// A variable that a reduction runs over, from `begin` to just before `end`. A window narrows these at the border.
struct ReductionAxis {
  loop::Expr variable;
  loop::Expr begin;
  loop::Expr end;

  /// All of [0, extent).
  static ReductionAxis over(const Dim& extent) { return {loop::index_variable("k", extent), int64_t{0}, extent}; }
  const Dim& extent() const { return variable->extent; }
};

/// One element of a result: `term` alone, or `initial` combined with `term` at every point of `axes`.
/// A reduction may work in a wider type than its result's, and is then rounded once at the end.
struct Formula {
  loop::Expr term;
  loop::Expr initial;
  loop::Operation combine = loop::Operation::Add;
  std::vector<ReductionAxis> axes;

  Formula(loop::Expr value) : term(std::move(value)) {}
  /// Starts from the value that `combine` (Add, Mul, Min or Max) leaves unchanged.
  Formula(loop::Operation combine, std::vector<ReductionAxis> axes, loop::Expr term);

  bool is_reduction() const { return initial.defined(); }
};

/// Narrow floats are summed in float32.
inline DType accumulator_for(DType dtype) { return is_narrow_float(dtype) ? DType::F32 : dtype; }
loop::Expr identity_element(loop::Operation combine, DType dtype);

/// `choices[position]`, for a position that may be known only at run time.
loop::Expr choose(const loop::Expr& position, std::span<const loop::Expr> choices);

}  // namespace ferrule
