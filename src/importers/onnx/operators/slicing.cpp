// Cutting tensors apart and joining them.
#include <algorithm>

#include "importers/onnx/operators/building_blocks.h"
#include "loop/simplify.h"
#include "ops/require.h"

namespace ferrule::onnx {
namespace {

/// Slices are written with the limits of int64 for "to the end". No axis is as long as `max_size`, so a number held
/// within that means the same, and arithmetic on it cannot overflow.
Dim held_in_range(const Dim& number) { return loop::simplify(loop::clamp(number, signed_sizes.min, signed_sizes.max)); }

Shape read_positions(const NodeContext& node, Value list) {
  list = ops::cast(list, DType::I64);
  if (list.contents()) return node.sizes(list);
  return node.sizes(ops::clamp(list, signed_sizes.min, signed_sizes.max), signed_sizes);
}

/// A start or end, counted from the front and held in [low, size + margin].
Dim resolve(const NodeContext& node, const Dim& written, const Dim& size, int64_t low, int64_t margin) {
  const Dim high = size + margin;
  if (loop::same(written, size) || written->bounds.min >= signed_sizes.max) return high;
  if (written.is(0) && margin == 0) return written;
  if (node.is_never_negative(written)) return loop::min(written, high);
  const Dim position = held_in_range(written);
  const Dim from_end = loop::max(position + size, low);
  return loop::select(position < 0, margin == 0 ? from_end : loop::min(from_end, high), loop::min(position, high));
}

struct Span {
  Dim start;
  Dim length;
};

Span forward_span(const NodeContext& node, const Dim& start, const Dim& end, const Dim& stride, const Dim& size) {
  const Dim first = resolve(node, start, size, 0, 0);
  const Dim last = resolve(node, end, size, 0, 0);
  return {first, loop::ceil_div(first.is(0) ? last : loop::max(last - first, 0), stride)};
}

Span backward_span(const NodeContext& node, const Dim& start, const Dim& end, const Dim& stride, const Dim& size) {
  const Dim first = resolve(node, start, size, 0, -1);
  return {first, loop::ceil_div(loop::max(first - resolve(node, end, size, -1, -1), 0), stride)};
}

Value slice(const NodeContext& node, const Shape& starts, const Shape& ends, std::optional<Axes> axes, Shape steps) {
  Value x = node.input(0);
  if (!axes) axes = all_axes(std::ssize(starts));
  if (steps.empty()) steps.assign(starts.size(), int64_t{1});
  if (ends.size() != starts.size() || axes->size() != starts.size() || steps.size() != starts.size()) {
    throw model_error("it has {} starts, {} ends, {} axes and {} steps", starts.size(), ends.size(), axes->size(),
                      steps.size());
  }
  ops::normalise_axes(*axes, x.rank());

  Shape all_starts(x.rank(), 0);
  Shape all_lengths = x.shape();
  Shape all_steps(x.rank(), 1);
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t axis = normalise_axis((*axes)[i], x.rank());
    const Dim step = held_in_range(steps[i]);
    x = ops::require(x, step != 0, "the step on axis {} is 0", {axis});
    const Span forward = forward_span(node, starts[i], ends[i], loop::max(step, 1), x.dim(axis));
    const Span backward = backward_span(node, starts[i], ends[i], loop::max(-step, 1), x.dim(axis));
    all_starts[axis] = loop::select(step > 0, forward.start, backward.start);
    all_lengths[axis] = loop::select(step > 0, forward.length, backward.length);
    all_steps[axis] = step;
  }
  return ops::slice(x, std::move(all_starts), std::move(all_lengths), std::move(all_steps));
}

Value convert_slice_1(const NodeContext& node) {
  return slice(node, to_shape(node.integers("starts")), to_shape(node.integers("ends")), axes_of(node, 3, 10), {});
}

Value convert_slice(const NodeContext& node) {
  const Shape starts = read_positions(node, node.input(1));
  const Shape ends = read_positions(node, node.input(2));
  const Value steps = node.optional_input(4);
  return slice(node, starts, ends, axes_of(node, 3, 10), steps ? read_positions(node, steps) : Shape());
}

Shape split_sizes(const NodeContext& node, const Dim& total) {
  if (const Value sizes = node.optional_input(1); sizes && !product(sizes.shape()).is(0)) {
    return node.sizes(sizes, plain_sizes);
  }
  if (node.has("split")) return node.sizes(list_attribute(node, "split"), plain_sizes);
  const auto count = static_cast<int64_t>(node.output_count());
  if (count == 0 || node.integer("num_outputs", count) != count) {
    throw model_error("it has {} outputs, and num_outputs is {}", count, node.integer("num_outputs", count));
  }
  if (!node.has("num_outputs")) return Shape(count, loop::floor_div(total, count));
  // The parts at the end take what is left.
  const Dim part = loop::divide_exactly(total, count).value_or(loop::ceil_div(total, count));
  Shape sizes;
  for (int64_t i = 0; i < count; ++i) {
    sizes.push_back(loop::can_prove(part * count == total) ? part : loop::clamp(total - part * i, 0, part));
  }
  return sizes;
}

Values convert_split(const NodeContext& node) {
  Value x = node.input(0);
  const int64_t axis = node.integer("axis", 0);
  const Shape sizes = split_sizes(node, x.dim(axis));
  if (sizes.size() != node.output_count()) {
    throw model_error("it has {} sizes for {} outputs", sizes.size(), node.output_count());
  }
  Shape starts{int64_t{0}};
  for (const Dim& size : sizes) starts.push_back(loop::simplify(starts.back() + size));
  x = ops::require(x, starts.back() == x.dim(axis), "the parts add up to {}, and the axis has size {}",
                   {starts.back(), x.dim(axis)});
  Values parts;
  for (size_t i = 0; i < sizes.size(); ++i) parts.push_back(ops::slice_axis(x, axis, starts[i], sizes[i]));
  return parts;
}

Value convert_concat(const NodeContext& node) {
  const int64_t axis = node.opset() < 4 ? node.integer("axis", 1) : node.integer("axis");
  return ops::concat(node.inputs(), axis);
}

}  // namespace

void add_slicing_converters(ConverterTable& table) {
  table.add("Concat", 1, convert_concat);
  table.add("Slice", 1, convert_slice_1);
  table.add("Slice", 10, convert_slice);
  table.add("Split", 2, convert_split);
}

}  // namespace ferrule::onnx
