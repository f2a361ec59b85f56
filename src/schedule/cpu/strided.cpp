#include "schedule/cpu/strided.h"

#include <algorithm>

#include "loop/simplify.h"
#include "schedule/cpu/products/panels.h"
#include "schedule/cpu/vectorise.h"

namespace ferrule::cpu {

using loop::Expr;

Axes without_unit_axes(Axes axes, const Shape& shape) {
  std::erase_if(axes, [&](int64_t axis) { return shape[axis].is(1); });
  return axes;
}

Strided::Strided(const Stored& dense) : origin(dense.buffer()), shape(dense.shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) strides.push_back(product(std::span(shape).subspan(axis + 1)));
}

Operand Strided::operand() const {
  const auto element = [*this](const Index& at) {
    Expr offset = int64_t{0};
    for (size_t axis = 0; axis < at.size(); ++axis) offset = offset + at[axis] * strides[axis];
    return origin[loop::simplify(offset)];
  };
  return {{origin.dtype, shape}, element};
}

bool Strided::is_even(const Axes& axes) const {
  const Axes moving = without_unit_axes(axes, shape);
  const auto is_uneven = [&](int64_t outer, int64_t inner) {
    return !loop::same(strides[outer], loop::simplify(strides[inner] * shape[inner]));
  };
  return std::ranges::adjacent_find(moving, is_uneven) == moving.end();
}

Expr Strided::offset_of(const Axes& axes, const Expr& position) const {
  const Axes moving = without_unit_axes(axes, shape);
  if (!moving.empty() && is_even(moving)) return position * strides[moving.back()];
  const Index at = unflatten(position, sizes_of(shape, moving));
  Expr offset = int64_t{0};
  for (size_t i = 0; i < moving.size(); ++i) offset = offset + at[i] * strides[moving[i]];
  return offset;
}

std::optional<Strided> in_place(const Operand& operand) {
  const Index at = index_variables(operand.shape);
  const Expr element = operand(at);
  if (element.operation() != loop::Operation::Load) return std::nullopt;

  std::vector<Expr> strides;
  Expr rest = element.operand(1);
  for (const Expr& variable : at) {
    const std::optional<Expr> stride = stride_along(element.operand(1), variable);
    if (!stride) return std::nullopt;
    strides.push_back(*stride);
    rest = rest - variable * *stride;
  }
  rest = loop::simplify(rest);
  const auto varies = [&](const Expr& variable) { return !variable.is(0) && loop::depends_on(rest, variable); };
  if (std::ranges::any_of(at, varies)) return std::nullopt;
  return Strided(loop::Buffer{element.operand(0), element.dtype()}.advanced(rest), operand.shape, std::move(strides));
}

}  // namespace ferrule::cpu
