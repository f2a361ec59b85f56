#include <algorithm>

#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "passes/transposes/rules.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// The axes whose size is not 1.
Axes long_axes(const Shape& shape) {
  Axes axes = all_axes(std::ssize(shape));
  std::erase_if(axes, [&](int64_t axis) { return shape[axis].is(1); });
  return axes;
}

/// How many of the first `axes` it takes to make up `size`, or 0 if no number of them does.
size_t count_factors(const Dim& size, const Shape& shape, std::span<const int64_t> axes) {
  Dim so_far = int64_t{1};
  for (size_t count = 1; count <= axes.size(); ++count) {
    so_far = loop::simplify(so_far * shape[axes[count - 1]]);
    if (loop::same(so_far, size)) return count;
  }
  return 0;
}

/// For each axis of `shape`, the axis of x at which its elements start.
std::optional<Axes> homes_in(const Shape& x, const Axes& p, const Shape& shape) {
  Axes sources = p;
  std::erase_if(sources, [&](int64_t axis) { return x[axis].is(1); });
  const Axes targets = long_axes(shape);
  const Axes memory_order = long_axes(x);

  Axes homes(shape.size());
  std::span<const int64_t> from = sources;
  std::span<const int64_t> to = targets;
  while (!from.empty() && !to.empty()) {
    const size_t split = count_factors(x[from[0]], shape, to);
    const size_t merged = split > 0 ? 1 : count_factors(shape[to[0]], x, from);
    if (merged == 0 || std::ranges::search(memory_order, from.first(merged)).empty()) return std::nullopt;
    const size_t made = std::max<size_t>(split, 1);
    for (const int64_t axis : to.first(made)) homes[axis] = from[0];
    from = from.subspan(merged);
    to = to.subspan(made);
  }
  if (!from.empty() || !to.empty()) return std::nullopt;

  // An axis of size 1 could go anywhere. With its next neighbour, it leaves the channels last.
  int64_t neighbour = targets.empty() ? 0 : homes[targets.back()];
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis].is(1)) homes[axis] = neighbour;
    neighbour = homes[axis];
  }
  return homes;
}

}  // namespace

Value transpose_after_reshape(Value x, const Axes& p, const Shape& shape) {
  const std::optional<Axes> homes = homes_in(x.shape(), p, shape);
  if (!homes) return {};
  Axes order = all_axes(std::ssize(shape));
  std::ranges::stable_sort(order, {}, [&](int64_t axis) { return (*homes)[axis]; });
  return transpose(reshape(x, permuted(shape, order)), inverse_permutation(order));
}

}  // namespace ferrule::passes
