#include "ops/broadcast.h"

#include <algorithm>

#include "graph/define_op.h"
#include "loop/simplify.h"

namespace ferrule::ops {
namespace {

/// Undoes `broadcast_size`, so that meeting the same sizes layer after layer gives the same expression each time.
void collect_candidates(const Dim& size, Shape& candidates) {
  if (size.operation() == loop::Operation::Select &&
      loop::same(size.operand(0), loop::simplify(size.operand(2) == 1))) {
    collect_candidates(size.operand(1), candidates);
    collect_candidates(size.operand(2), candidates);
  } else if (std::ranges::none_of(candidates, [&](const Dim& known) { return loop::same(known, size); })) {
    candidates.push_back(size);
  }
}

/// The first of the sizes that is not 1.
Dim broadcast_size(const Dim& a, const Dim& b) {
  if (b.is(1) || loop::same(a, b)) return a;
  if (a.is(1)) return b;
  if (a.integer() || b.integer()) return a.integer() ? a : b;

  Shape candidates;
  collect_candidates(a, candidates);
  collect_candidates(b, candidates);
  // The simplest is tested first, which lets s against min(s, 512) come out as s.
  std::ranges::sort(candidates, [](const Dim& x, const Dim& y) {
    return x->weight != y->weight ? x->weight > y->weight : loop::compare(x, y) > 0;
  });
  Dim size = candidates.front();
  for (const Dim& candidate : std::span(candidates).subspan(1)) {
    size = loop::simplify(loop::select(candidate == 1, size, candidate));
  }
  return size;
}

}  // namespace

Shape broadcast_shape(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Shape shape = a;
  const size_t leading = a.size() - b.size();
  for (size_t axis = 0; axis < b.size(); ++axis) shape[leading + axis] = broadcast_size(a[leading + axis], b[axis]);
  return shape;
}

void require_broadcast(Inference& inference, const Shape& from, const Shape& to) {
  if (from.size() > to.size()) throw model_error("{} does not broadcast to {}", to_string(from), to_string(to));
  const size_t leading = to.size() - from.size();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Dim& size = from[axis];
    const Dim& target = to[leading + axis];
    if (size.is(1) || loop::same(size, target)) continue;
    inference.require(size == target || size == 1, "on axis {}, the sizes {} and {} do not broadcast",
                      {leading + axis, size, target});
  }
}

Index broadcast_source(const Index& at, const Shape& from, const Shape& to) {
  const size_t leading = to.size() - from.size();
  Index source(at.begin() + leading, at.end());
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (loop::same(from[axis], to[leading + axis])) continue;
    // A step of 0 or 1 keeps the index linear, which is what lets a kernel load whole vectors either way.
    source[axis] = source[axis] * loop::cast(DType::I64, from[axis] != 1);
  }
  return source;
}

TensorType Broadcast::infer(Inference& inference, const TensorType& x) const {
  for (const Dim& size : shape) inference.require(size >= 0, "the size {} is negative", {size});
  require_broadcast(inference, x.shape, shape);
  return {x.dtype, shape};
}

Formula Broadcast::lower(const Index& at, const Operand& x) const { return x(broadcast_source(at, x.shape, shape)); }

Value broadcast(Value x, Shape shape) {
  shape = simplified(std::move(shape));
  return same(x.shape(), shape) ? x : add_node(Broadcast{std::move(shape)}, {x});
}

void add_broadcast_ops(OpTable& table) { add_ops<Broadcast>(table); }

}  // namespace ferrule::ops
