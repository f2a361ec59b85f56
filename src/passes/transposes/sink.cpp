#include <algorithm>

#include "graph/match.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/indexing.h"
#include "ops/quantization.h"
#include "ops/reduction.h"
#include "ops/window.h"
#include "passes/transposes/rules.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// An operand that broadcasts against transpose(x, p), made to broadcast against x.
Value untransposed(Value operand, const Axes& p) {
  if (std::ranges::all_of(operand.shape(), [](const Dim& size) { return size.is(1); }) &&
      operand.rank() < std::ssize(p)) {
    return operand;
  }
  Shape aligned = operand.shape();
  aligned.insert(aligned.begin(), p.size() - aligned.size(), 1);
  const Axes undo = inverse_permutation(p);
  if (const auto repeated = match<Broadcast>(operand))
    return broadcast(untransposed(repeated[0], p), permuted(aligned, undo));
  return transpose(reshape(operand, aligned), undo);
}

Value through_reduce(const Reduce& op, Value x, const Axes& p) {
  Axes axes = op.axes;
  for (int64_t& axis : axes) axis = p[axis];
  return transpose(reduce(op.combine, x, axes), p);
}

Value through_window(const ReduceWindow& op, Value x, const Axes& p) {
  const Axes undo = inverse_permutation(p);
  // Pooling runs on vectors along the last axis, so the window is kept off that unless the channels are too few to
  // fill them, and neighbouring windows can.
  const bool is_better_across = x.dim(p.back())->bounds.max <= 4 && op.strides[undo.back()] == 1;
  if (op.window.back() == 1 && op.window[undo.back()] != 1 && !is_better_across) return {};
  return transpose(reduce_window(op.permuted(undo), x), p);
}

/// The axes of the indices take the place of the gathered axis, on both sides of the transpose.
Value through_gather(const Gather& op, Value x, Value indices, const Axes& p) {
  const int64_t gathered = p[op.axis];
  // Sampling reads each element several times, so whole runs of channels are not given up for single loads.
  if (gathered == x.rank() - 1 && gathered != op.axis && indices.rank() > 1 && x.dim(p.back())->bounds.max > 4)
    return {};
  Axes q;
  for (const int64_t axis : p) {
    if (axis != gathered) q.push_back(axis < gathered ? axis : axis + indices.rank() - 1);
    for (int64_t i = 0; axis == gathered && i < indices.rank(); ++i) q.push_back(axis + i);
  }
  return transpose(gather(x, indices, gathered), q);
}

}  // namespace

size_t permutable_inputs(const Node& node) {
  const Op& op = node.op;
  if (op.as<Elementwise>() || op.as<Concat>()) return node.inputs.size();
  const bool has_one = op.as<Cast>() || op.as<Bitcast>() || op.as<Broadcast>() || op.as<Reshape>() || op.as<Slice>() ||
                       op.as<Pad>() || op.as<Gather>() || op.as<Reduce>() || op.as<ReduceWindow>() || op.as<LookUp>();
  return has_one ? 1 : 0;
}

Values untransposed_inputs(const Node& node, Values inputs, const Axes& p) {
  for (size_t i = 0; i < permutable_inputs(node); ++i) inputs[i] = untransposed(inputs[i], p);
  return inputs;
}

Value apply_and_transpose(const Node& node, const Values& inputs, const Axes& p) {
  const Value x = inputs[0];
  const auto undone = [undo = inverse_permutation(p)](const Shape& list) { return permuted(list, undo); };

  if (const auto* op = node.op.as<Reshape>()) return transpose_after_reshape(x, p, op->shape);
  if (const auto* op = node.op.as<Gather>()) return through_gather(*op, x, inputs[1], p);
  if (const auto* op = node.op.as<Reduce>()) return through_reduce(*op, x, p);
  if (const auto* op = node.op.as<ReduceWindow>()) return through_window(*op, x, p);
  if (const auto* op = node.op.as<Concat>()) return transpose(concat(inputs, p[op->axis]), p);
  if (const auto* op = node.op.as<Broadcast>()) return transpose(broadcast(x, undone(op->shape)), p);
  if (const auto* op = node.op.as<Pad>()) return transpose(pad(x, undone(op->before), undone(op->after), inputs[1]), p);
  if (const auto* op = node.op.as<Slice>()) {
    return transpose(slice(x, undone(op->starts), undone(op->sizes), undone(op->steps)), p);
  }
  return transpose(x.builder().add(node.op, inputs).front(), p);
}

}  // namespace ferrule::passes
