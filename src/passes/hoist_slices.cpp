#include <algorithm>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "loop/simplify.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/common.h"
#include "ops/packed_matmul.h"
#include "ops/require.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// For each input of a node, its axis that becomes one axis of the result, if it has one.
using InputAxes = std::vector<std::optional<int64_t>>;

std::optional<InputAxes> axes_in_product(const Node& node, int64_t axis) {
  if (!is_any<MatMul, PackedMatMul>(node) || axis == node.output().rank() - 1) return std::nullopt;
  InputAxes axes(node.inputs.size());
  if (is_any<PackedMatMul>(node)) axes[0] = axis;
  if (const auto* product = node.op.as<MatMul>()) {
    const Subscripts letters = Subscripts::parse(product->equation);
    if (has_letter(letters.lhs, letters.result[axis])) axes[0] = letters.lhs.find(letters.result[axis]);
    if (has_letter(letters.rhs, letters.result[axis])) return std::nullopt;  // That may be a constant, which is packed.
  }
  return axes[0] ? std::optional(axes) : std::nullopt;
}

/// Nothing unless a position of `x` along an axis can be computed alone, and that spares a product the others.
std::optional<InputAxes> input_axes(Value x, int64_t axis, int steps_left = 8) {
  if (x.producer() == nullptr || !can_absorb(x) || steps_left == 0) return std::nullopt;
  const Node& node = *x.producer();
  if (!is_any<Elementwise, Cast, Identity, Require>(node)) return axes_in_product(node, axis);
  InputAxes axes;
  bool follows_product = false;
  for (const Value input : node.inputs) {
    const int64_t own = axis - (x.rank() - input.rank());
    const bool is_repeated = own < 0 || input.dim(own).is(1);
    if (!is_repeated && !loop::same(input.dim(own), x.dim(axis))) return std::nullopt;
    axes.push_back(is_repeated ? std::nullopt : std::optional(own));
    follows_product = follows_product || (!is_repeated && input_axes(input, own, steps_left - 1));
  }
  return follows_product ? std::optional(axes) : std::nullopt;
}

Value computed_alone(Value x, int64_t axis, const Dim& position, const Dim& size) {
  const std::optional<InputAxes> axes = x.dim(axis).is(1) ? std::nullopt : input_axes(x, axis);
  if (!axes) return {};
  const Node& node = *x.producer();
  x.builder().set_origin(node.origin);
  keep_requirements(node);
  Values inputs = node.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if ((*axes)[i]) inputs[i] = slice_axis(inputs[i], *(*axes)[i], position, size);
  }
  return x.builder().add(node.op, std::move(inputs)).front();
}

Value hoist_slice(Value y) {
  const auto cut = match<Slice>(y);
  if (!cut) return {};
  std::optional<int64_t> only_axis;
  for (int64_t axis = 0; axis < y.rank(); ++axis) {
    if (cut->starts[axis].is(0) && cut->steps[axis].is(1) && loop::same(y.dim(axis), cut[0].dim(axis))) continue;
    // The last position of what may be empty has a size that is 0 or 1.
    if (only_axis || y.dim(axis)->bounds.max > 1) return {};
    only_axis = axis;
  }
  return only_axis ? computed_alone(cut[0], *only_axis, cut->starts[*only_axis], y.dim(*only_axis)) : Value();
}

Value hoist_gather(Value y) {
  const auto pick = match<Gather>(y);
  if (!pick) return {};
  // A negative index into an axis of unknown size is checked when the model runs.
  const auto checked = match<CheckIndices>(pick[1]);
  const std::optional<std::vector<Dim>>& index = (checked ? checked[0] : pick[1]).contents();
  if (!index || index->size() != 1 || !index->front().integer()) return {};
  // A gather holds a bad index inside its axis or reports it when it runs, and a slice would refuse to be made.
  const Dim& size = pick[0].dim(pick->axis);
  if (!checked && index->front()->bounds.min < 0) return {};
  if (index->front()->bounds.max >= size->bounds.max || index->front()->bounds.min < -size->bounds.max) return {};
  if (size.is(1) || !input_axes(pick[0], pick->axis)) return {};
  const Dim position = index->front() + (*index->front().integer() < 0 ? size : Dim(0));
  if (const Dim is_inside = position >= 0 && position < size; !loop::can_prove(is_inside)) {
    if (!checked) return {};
    // The slice would find the fault too, but would blame the product.
    y.builder().add(
        Op::of(Check{is_inside, "the index {} is out of range for an axis of size {}", {index->front(), size}}), {});
  }
  return reshape(computed_alone(pick[0], pick->axis, position, 1), y.shape());
}

}  // namespace

Program hoist_slices(const Program& program) { return rewrite(program, first_of({hoist_slice, hoist_gather})); }

}  // namespace ferrule::passes
