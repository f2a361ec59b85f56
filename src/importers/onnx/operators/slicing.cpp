// Cutting tensors apart and joining them.
#include <algorithm>
#include <ranges>

#include "importers/common/idioms.h"
#include "importers/onnx/operators/building_blocks.h"
#include "loop/simplify.h"
#include "ops/require.h"

namespace ferrule::onnx {
namespace {

Shape read_positions(const NodeContext& node, Value list) {
  list = ops::cast(list, DType::I64);
  if (list.contents()) return node.sizes(list);
  return node.sizes(ops::clamp(list, signed_sizes.min, signed_sizes.max), signed_sizes);
}

Value slice(const NodeContext& node, const Shape& starts, const Shape& ends, std::optional<Axes> axes, Shape steps) {
  if (!axes) axes = all_axes(std::ssize(starts));
  const auto is_never_negative = [&](const Dim& position) { return node.is_never_negative(position); };
  return idioms::slice(node.input(0), *axes, starts, ends, std::move(steps), is_never_negative);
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
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", 0);
  const Shape sizes = split_sizes(node, x.dim(axis));
  if (sizes.size() != node.output_count()) {
    throw model_error("it has {} sizes for {} outputs", sizes.size(), node.output_count());
  }
  return idioms::split(x, axis, sizes);
}

/// The size that a concatenation has on another axis than its own: that of the first part that adds anything.
Dim shared_size(const Values& parts, int64_t axis, int64_t other) {
  const auto sure = std::ranges::find_if(parts, [&](Value part) { return loop::can_prove(part.dim(axis) > 0); });
  if (sure != parts.end()) return sure->dim(other);
  Dim size = parts.front().dim(other);
  for (const Value part : std::views::reverse(parts)) {
    if (!loop::same(part.dim(other), size)) size = loop::select(part.dim(axis) > 0, part.dim(other), size);
  }
  return loop::simplify(size);
}

/// As in ONNX Runtime, a part of length 0 may have any other sizes. An empty cache is often given so.
Values with_empty_parts_fitted(Values parts, int64_t axis) {
  Shape shape = parts.front().shape();
  for (int64_t other = 0; other < std::ssize(shape); ++other) {
    if (other != axis) shape[other] = shared_size(parts, axis, other);
  }
  for (Value& part : parts) {
    shape[axis] = part.dim(axis);
    if (same(part.shape(), shape) || loop::can_prove(shape[axis] > 0)) continue;
    for (int64_t other = 0; other < part.rank(); ++other) {
      part =
          ops::require(part, shape[axis] == 0 || shape[other] == part.dim(other),
                       "the operands differ in the size of axis {}: {} and {}", {other, shape[other], part.dim(other)});
    }
    part = ops::reshape(part, shape);
  }
  return parts;
}

Value convert_concat(const NodeContext& node) {
  const int64_t axis = node.opset() < 4 ? node.integer("axis", 1) : node.integer("axis");
  const Values parts = node.inputs();
  const int64_t rank = parts.front().rank();
  for (const Value part : parts) ops::require_rank(part, rank, "every part");
  return ops::concat(with_empty_parts_fitted(parts, normalise_axis(axis, rank)), axis);
}

}  // namespace

void add_slicing_converters(ConverterTable& table) {
  table.add("Concat", 1, convert_concat);
  table.add("Slice", 1, convert_slice_1);
  table.add("Slice", 10, convert_slice);
  table.add("Split", 2, convert_split);
}

}  // namespace ferrule::onnx
