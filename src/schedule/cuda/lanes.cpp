#include "schedule/cuda/lanes.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "loop/gpu.h"
#include "schedule/kernel/indices.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;
using loop::Operation;

bool contains(const Expr& root, Operation operation) {
  bool found = false;
  loop::visit(root, [&](const Expr& part) { found = found || part.operation() == operation; });
  return found;
}

Expr mask_of(const Expr& load) { return load->operands.size() > 2 ? load.operand(2) : Expr(); }

/// Turns padding into masked loads. A thread waits for a load where a branch ends, but can have many masked ones under
/// way.
Expr with_masks(const Expr& scalar) {
  return loop::transform(scalar, [](const Expr& node) {
    if (node.operation() != Operation::IfThenElse || !node.operand(2).constant()) return node;
    const Expr& condition = node.operand(0);
    const Expr& load = node.operand(1).operation() == Operation::Cast ? node.operand(1).operand(0) : node.operand(1);
    const auto loads = [](const Expr& operand) { return contains(operand, Operation::Load); };
    if (load.operation() != Operation::Load || std::ranges::any_of(load->operands, loads)) return node;

    const Expr mask = mask_of(load).defined() ? condition && mask_of(load) : condition;
    const Expr masked = loop::Buffer{load.operand(0), load.dtype()}.load(load.operand(1), mask);
    const bool pads_with_zero = Scalar::from_bits(load.dtype(), 0).cast(node.dtype()).bits() ==
                                node.operand(2).constant()->cast(node.dtype()).bits();
    const Expr value = loop::cast(node.dtype(), masked);
    return pads_with_zero ? value : loop::select(condition, value, node.operand(2));
  });
}

/// The loads that are made whichever way the branches go, apart from those inside another's index.
std::vector<Expr> certain_loads(const Expr& scalar) {
  std::vector<Expr> loads;
  std::unordered_set<const loop::ExprNode*> seen;
  for (std::vector<Expr> pending = {scalar}; !pending.empty();) {
    const Expr node = pending.back();
    pending.pop_back();
    if (!seen.insert(node.get()).second) continue;
    if (node.operation() == Operation::Load) {
      loads.push_back(node);
    } else {
      const auto count = node.operation() == Operation::IfThenElse ? 1 : std::ssize(node->operands);
      pending.insert(pending.end(), node->operands.begin(), node->operands.begin() + count);
    }
  }
  return loads;
}

Expr as_vector(std::span<const Expr> values) {
  if (values.size() == 1) return values[0];
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  const size_t half = values.size() / 2;
  return loop::shuffle({as_vector(values.first(half)), as_vector(values.last(half))}, order);
}

}  // namespace

Lanes::Lanes(int count)
    : count_(count), lane_(count == 1 ? int64_t{0} : loop::index_variable("lane", int64_t{count})) {}

Lanes Lanes::dividing(const Dim& extent) { return Lanes(loop::simplify(extent % most).is(0) ? most : 1); }

Dim Lanes::vectors_in(const Dim& extent) const { return loop::simplify(loop::floor_div(extent, count_)); }

Shape Lanes::vectors_in(Shape shape) const {
  if (count_ > 1) shape.back() = vectors_in(shape.back());
  return shape;
}

Expr Lanes::position(const Expr& vector) const { return loop::simplify(vector * count_ + lane_); }

Index Lanes::position(Index vector) const {
  if (count_ > 1) vector.back() = position(vector.back());
  return vector;
}

Expr Lanes::as_ramp(DType dtype, const Expr& index) const {
  if (count_ == 1 || bits_of(dtype) < 8 || dtype == DType::Bool) return {};
  const Expr first = loop::simplify(index - lane_);
  if (loop::depends_on(first, lane_)) return {};
  const Expr ramp = loop::ramp(first, int64_t{1}, count_);
  return loop::alignment_of(dtype, ramp) > bytes_of(dtype) ? ramp : Expr();
}

std::vector<Expr> Lanes::values(loop::Builder& code, const Expr& scalar) const {
  const Expr masked = with_masks(loop::simplify(scalar));
  if (count_ == 1) return {masked};

  std::unordered_map<Expr, Expr, loop::ExprHash, loop::ExprSame> vectors;
  for (const Expr& load : certain_loads(masked)) {
    const Expr ramp = as_ramp(load.dtype(), load.operand(1));
    const Expr mask = mask_of(load);
    if (!ramp.defined() || vectors.contains(load) || (mask.defined() && loop::depends_on(mask, lane_))) continue;
    vectors[load] = code.let("loaded", loop::Buffer{load.operand(0), load.dtype()}.load(ramp, mask));
  }
  std::vector<Expr> values;
  for (int lane = 0; lane < count_; ++lane) {
    const Expr from_vectors = loop::transform(masked, [&](const Expr& node) {
      const auto found = node.operation() == Operation::Load ? vectors.find(node) : vectors.end();
      return found == vectors.end() ? node : loop::shuffle({found->second}, {lane});
    });
    values.push_back(value_at(from_vectors, {{lane_, int64_t{lane}}}));
  }
  return values;
}

void Lanes::store(loop::Builder& code, const loop::Buffer& buffer, const Expr& index, std::span<const Expr> values,
                  const Expr& mask) const {
  if (count_ == 1) return code.store(buffer, loop::simplify(index), values[0], mask);
  // All are named first, since no load may pass a store.
  std::vector<Expr> named;
  for (const Expr& value : values) named.push_back(code.let("value", loop::cast(buffer.dtype, value)));
  if (const Expr ramp = as_ramp(buffer.dtype, index); ramp.defined())
    return code.store(buffer, ramp, as_vector(named), mask);
  for (int lane = 0; lane < count_; ++lane)
    code.store(buffer, value_at(index, {{lane_, int64_t{lane}}}), named[lane], mask);
}

bool has_branch(const Expr& scalar) { return contains(with_masks(scalar), Operation::IfThenElse); }

}  // namespace ferrule::cuda
