#include "schedule/cpu/products/words.h"

#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "schedule/cpu/elementwise.h"
#include "schedule/cpu/microkernels/microkernel.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;
using loop::simplify;

/// `x` counted in words, if its layout allows.
std::optional<Strided> seen_as_words(Strided x, int64_t axis) {
  const int packing = packing_of(x.origin.dtype);
  if (!x.strides[axis].is(1)) return std::nullopt;
  for (int64_t other = 0; other < std::ssize(x.shape); ++other) {
    if (other == axis) continue;
    if (!simplify(x.strides[other] % packing).is(0)) return std::nullopt;
    x.strides[other] = simplify(loop::floor_div(x.strides[other], packing));
  }
  x.shape[axis] = simplify(loop::floor_div(x.shape[axis], packing));
  x.origin.dtype = DType::I32;
  return x;
}

/// A copy of `x` in which `axis` changes fastest.
Strided copy_along(KernelWriter& kernel, const Operand& x, int64_t axis) {
  Axes order = all_axes(x.rank());
  order.erase(order.begin() + axis);
  order.push_back(axis);
  const auto element = [&](const Index& at) { return ops::Transpose{order}.lower(at, x).term; };
  const Strided copy(materialise(kernel, {{x.dtype, ops::permuted(x.shape, order)}, element}));
  return {copy.origin, x.shape, ops::permuted(copy.strides, ops::inverse_permutation(order))};
}

}  // namespace

Operand narrowed(const Operand& x, DType dtype) {
  const auto element = [x, dtype](const Index& at) {
    const Expr wide = x(at);
    const bool was_widened =
        wide.dtype() != dtype && wide.operation() == loop::Operation::Cast && wide.operand(0).dtype() == dtype;
    return was_widened ? wide.operand(0) : loop::cast(dtype, wide);
  };
  return {{dtype, x.shape}, element};
}

Operand as_words(const Operand& x, int64_t axis, int64_t groups) {
  const int packing = packing_of(x.dtype);
  if (packing == 1) return x;
  const Dim run = simplify(loop::floor_div(x.dim(axis), groups));
  const Dim run_words = simplify(loop::ceil_div(run, packing));
  TensorType type{DType::I32, x.shape};
  type.shape[axis] = simplify(run_words * groups);

  const auto element = [=](Index at) {
    const Expr group = groups == 1 ? Expr(int64_t{0}) : loop::floor_div(at[axis], run_words);
    const Expr first = simplify((at[axis] - group * run_words) * packing);
    Expr word = loop::integer_constant(DType::I32, 0);
    for (int place = 0; place < packing; ++place) {
      at[axis] = simplify(group * run + loop::min(first + place, run - 1));
      const Expr bits = loop::cast(DType::I32, loop::bitcast(packing == 4 ? DType::U8 : DType::U16, x(at)));
      word = word | loop::select(simplify(first + place < run), bits << (place * bits_of(x.dtype)), 0);
    }
    return word;
  };
  return {type, element};
}

Strided words_in_memory(KernelWriter& kernel, const Operand& x, int64_t axis, int64_t groups) {
  const bool fills_words = simplify(x.dim(axis) % (groups * packing_of(x.dtype))).is(0);
  if (fills_words) {
    const std::optional<Strided> found = in_place(x);
    if (const std::optional<Strided> words = found ? seen_as_words(*found, axis) : std::nullopt) return *words;
  }
  // A single word is put together from whole vectors of each factor, as for the planes of a colour image.
  const Operand words = as_words(x, axis, groups);
  if (!fills_words || words.dim(axis).is(1)) return copy_along(kernel, words, axis);
  const std::optional<Strided> copy = seen_as_words(copy_along(kernel, x, axis), axis);
  return copy ? *copy : copy_along(kernel, words, axis);
}

}  // namespace ferrule::cpu
