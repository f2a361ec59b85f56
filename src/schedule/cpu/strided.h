#pragma once

#include "schedule/kernel/kernel_writer.h"

namespace ferrule::cpu {

/// A tensor in memory with a fixed step along each axis: a dense one, or a slice, transpose or broadcast of one.
struct Strided {
  loop::Buffer origin;
  Shape shape;
  std::vector<loop::Expr> strides;

  Strided(loop::Buffer origin, Shape shape, std::vector<loop::Expr> strides)
      : origin(std::move(origin)), shape(std::move(shape)), strides(std::move(strides)) {}
  explicit Strided(const Stored& dense);

  Operand operand() const;
  /// The offset of a row-major position among some axes, with no division where those axes are evenly spaced.
  loop::Expr offset_of(const Axes& axes, const loop::Expr& position) const;
  /// Whether the axes can be walked with the single stride of the last.
  bool is_even(const Axes& axes) const;
};

Axes without_unit_axes(Axes axes, const Shape& shape);

/// `operand` where it lies, if it does lie in memory with fixed steps.
std::optional<Strided> in_place(const Operand& operand);

}  // namespace ferrule::cpu
