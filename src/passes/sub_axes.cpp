#include "passes/sub_axes.h"

#include <algorithm>

#include "graph/match.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/index_maps.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/nn/fused_attention.h"
#include "ops/packed_matmul.h"
#include "ops/quantization.h"
#include "ops/reduction.h"
#include "ops/require.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// Where a sub-axis of one shape lies in another of the same elements, if no two axes share it there.
std::optional<SubAxis> after_reshape(const Shape& from, const SubAxis& along, const Shape& to) {
  const Dim step = along.stride * product(std::span(from).subspan(along.axis + 1));
  for (int64_t axis = std::ssize(to) - 1; axis >= 0; --axis) {
    const std::optional<Dim> stride = loop::divide_exactly(step, product(std::span(to).subspan(axis + 1)));
    if (!stride) break;
    if (loop::divide_exactly(to[axis], *stride * along.size)) return SubAxis{axis, along.size, loop::simplify(*stride)};
  }
  return std::nullopt;
}

InputAxes axes_in_broadcast(const Node& node, const SubAxis& along) {
  InputAxes axes;
  for (const Value input : node.inputs) {
    const int64_t own = along.axis - (node.output().rank() - input.rank());
    axes.push_back(own < 0 || input.dim(own).is(1) ? std::nullopt : std::optional(along.on(own)));
  }
  return axes;
}

InputAxes axes_in_matmul(const Node& node, const MatMul& op, const SubAxis& along) {
  const Subscripts letters = Subscripts::parse(op.equation);
  const std::string parts[] = {letters.lhs, letters.rhs, {letters.result.back()}};
  InputAxes axes(node.inputs.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t place = parts[i].find(letters.result[along.axis]);
    if (place != std::string::npos) axes[i] = along.on(static_cast<int64_t>(place));
  }
  return axes;
}

InputAxes axes_in_gather(const Node& node, const Gather& op, const SubAxis& along) {
  const int64_t index_axes = node.inputs[1].rank();
  if (along.axis < op.axis) return {along, std::nullopt};
  if (along.axis < op.axis + index_axes) return {std::nullopt, along.on(along.axis - op.axis)};
  return {along.on(along.axis - index_axes + 1), std::nullopt};
}

InputAxes axes_of_queries(const Node& node, const FusedAttention& op, const SubAxis& along) {
  InputAxes axes(node.inputs.size());
  axes[0] = along.on(2);
  axes[3] = axes[4] = along.on(1);
  if (op.named<Value>(node.inputs).bias) axes.back() = along.on(2);
  return axes;
}

/// For the operators whose first input has the axes of their result, and whose others have none of them.
bool leaves_axis_alone(const Node& node, int64_t axis) {
  if (const auto* op = node.op.as<Slice>()) {
    return op->starts[axis].is(0) && op->steps[axis].is(1) && loop::same(op->sizes[axis], node.inputs[0].dim(axis));
  }
  if (const auto* op = node.op.as<Pad>()) return op->before[axis].is(0) && op->after[axis].is(0);
  if (const auto* op = node.op.as<Reduce>()) return std::ranges::count(op->axes, axis) == 0;
  if (const auto* op = node.op.as<Scan>()) return op->axis != axis;
  return is_any<LookUp>(node) || (is_any<PackedMatMul>(node) && axis != node.output().rank() - 1);
}

}  // namespace

bool SubAxis::fits(Value x) const { return is_whole_in(x) || loop::divide_exactly(x.dim(axis), size * stride); }

bool SubAxis::operator==(const SubAxis& other) const {
  return axis == other.axis && loop::same(size, other.size) && loop::same(stride, other.stride);
}

std::optional<InputAxes> input_axes(const Node& node, const SubAxis& along) {
  if (node.outputs.size() != 1) return std::nullopt;
  if (is_any<Elementwise, Cast, Bitcast, Identity, Require, Broadcast>(node)) return axes_in_broadcast(node, along);
  if (const auto* op = node.op.as<MatMul>()) return axes_in_matmul(node, *op, along);
  if (const auto* op = node.op.as<Gather>()) return axes_in_gather(node, *op, along);
  if (const auto* op = node.op.as<Transpose>()) return InputAxes{along.on(op->permutation[along.axis])};
  if (const auto* op = node.op.as<Concat>(); op != nullptr && op->axis != along.axis) {
    return InputAxes(node.inputs.size(), along);
  }
  if (const auto* op = node.op.as<GatherElements>()) {
    if (op->axis == along.axis) return InputAxes{std::nullopt, along};
    if (loop::same(node.inputs[0].dim(along.axis), node.output().dim(along.axis))) return InputAxes{along, along};
  }
  if (const auto* op = node.op.as<FusedAttention>(); op != nullptr && along.axis == 1) {
    return axes_of_queries(node, *op, along);
  }
  if (is_any<Reshape>(node)) {
    const std::optional<SubAxis> own = after_reshape(node.output().shape(), along, node.inputs[0].shape());
    return own ? std::optional(InputAxes{own}) : std::nullopt;
  }
  if (!leaves_axis_alone(node, along.axis)) return std::nullopt;
  InputAxes axes(node.inputs.size());
  axes[0] = along;
  return axes;
}

std::optional<SubAxis> result_axis(const Node& node, size_t input, const SubAxis& along) {
  if (node.outputs.size() != 1) return std::nullopt;
  if (is_any<Reshape>(node)) return after_reshape(node.inputs[0].shape(), along, node.output().shape());
  for (int64_t axis = 0; axis < node.output().rank(); ++axis) {
    if (!loop::same(node.output().dim(axis), node.inputs[input].dim(along.axis))) continue;
    const std::optional<InputAxes> axes = input_axes(node, along.on(axis));
    if (axes && (*axes)[input] == along) return along.on(axis);
  }
  return std::nullopt;
}

Value add_resized(GraphBuilder& graph, const Node& node, Values inputs, const Shape& shape) {
  if (is_any<Reshape>(node)) return reshape(inputs[0], shape);
  if (is_any<Broadcast>(node)) return broadcast(inputs[0], shape);
  if (const auto* op = node.op.as<Slice>()) return slice(inputs[0], op->starts, shape, op->steps);
  return graph.add(node.op, std::move(inputs)).front();
}

}  // namespace ferrule::passes
