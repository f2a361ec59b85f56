// Tensors whose last axes are too short for a vector, as those of points, pixels and taps are. The vectors run along
// the axis before them, and are interleaved on their way to memory.

#include <cstdlib>

#include "loop/simplify.h"
#include "schedule/cpu/loop_nest.h"
#include "schedule/cpu/threads.h"

namespace ferrule::cpu {
namespace {

using loop::Expr;

constexpr int64_t max_interleaved = 4;
// The value is written out once for each of them.
constexpr int64_t max_interleaved_cycles = 60;

/// Vector `number` of those that hold lane 0 of each of `vectors`, then lane 1 of each, and so on.
Expr interleaved(const std::vector<Expr>& vectors, int number) {
  const int lanes = vectors[0].lanes();
  const int count = static_cast<int>(vectors.size());
  Expr result = vectors[0];
  for (int source = 1; source < count; ++source) {
    std::vector<int> order(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const auto [from_lane, from_vector] = std::div(number * lanes + lane, count);
      order[lane] = from_vector == source ? lanes + from_lane : source == 1 ? from_lane : lane;
    }
    result = loop::shuffle({result, vectors[source]}, std::move(order));
  }
  return result;
}

/// Whether the elements of the loops from `axis` on lie one after the other in the destination.
bool is_dense_from(const LoopNest& nest, size_t axis) {
  for (; axis < nest.variables.size(); ++axis) {
    const std::optional<Expr> stride = stride_along(nest.place.operand(1), nest.variables[axis]);
    if (!stride || !loop::same(*stride, product(std::span(nest.extents).subspan(axis + 1)))) return false;
  }
  return true;
}

}  // namespace

bool write_interleaved(KernelWriter& kernel, const LoopNest& nest) {
  const int lanes = kernel.lanes();
  if (lanes == 1 || lanes_along(nest.extents.back(), lanes) > 1) return false;
  size_t axis = nest.extents.size() - 1;
  int64_t count = 1;
  const auto fits = [&](const Dim& extent) { return extent.integer() && count * *extent.integer() <= max_interleaved; };
  while (axis > 0 && fits(nest.extents[axis])) count *= *nest.extents[axis--].integer();
  const Dim& length = nest.extents[axis];
  const int64_t cycles = cycles_of(nest.value);
  if (count < 2 || length->bounds.max < lanes || cycles > max_interleaved_cycles || !is_dense_from(nest, axis))
    return false;

  loop::Builder& code = kernel.code;
  const Shape inner(nest.extents.begin() + axis + 1, nest.extents.end());
  Shape tasks(nest.extents.begin(), nest.extents.begin() + axis);
  tasks.push_back(loop::simplify(loop::ceil_div(length, lanes)));
  spread(kernel, tasks, count * (cycles + lanes / 2), [&](const Index& task) {
    const auto binding_of = [&](const Expr& element, const Lanes& vector) {
      Binding binding{nest.bind(std::span(task).first(axis)), nest.variables[axis], vector};
      const Index at = unflatten(element, inner);
      for (size_t i = 0; i < at.size(); ++i) binding.others.emplace_back(nest.variables[axis + 1 + i], at[i]);
      return binding;
    };
    const Expr first = task.back() * lanes;
    const auto write_vectors = [&] {
      std::vector<Expr> vectors(count);
      for (int64_t i = 0; i < count; ++i) vectors[i] = vectorise(nest.value, binding_of(i, {first, lanes}));
      for (Expr& vector : vectors) vector = code.let("vector", vector);
      const Expr place = vectorise(nest.place, binding_of(int64_t{0}, {first}));
      for (int i = 0; i < count; ++i) {
        code.store({place.operand(0), place.dtype()}, loop::ramp(place.operand(1) + i * lanes, 1, lanes),
                   interleaved(vectors, i));
      }
    };
    const auto write_elements = [&] {
      code.grid({length - first, count}, [&](const Index& at) {
        const Binding binding = binding_of(at[1], {first + at[0]});
        store_vector(code, nest.place, binding, vectorise(nest.value, binding));
      });
    };
    code.when(loop::simplify(length % lanes == 0) || first + lanes <= length, write_vectors, write_elements);
  });
  return true;
}

}  // namespace ferrule::cpu
