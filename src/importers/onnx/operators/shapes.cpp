// Operators that read a shape, or give the same elements another one.
#include <algorithm>

#include "importers/onnx/operators/building_blocks.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/require.h"

namespace ferrule::onnx {
namespace {

Item convert_identity(const NodeContext& node) { return node.item(0); }

Value convert_shape(const NodeContext& node) {
  const Value x = node.input(0);
  const auto inside = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()); };
  const int64_t start = inside(node.integer("start", 0));
  const int64_t end = std::max(start, inside(node.integer("end", x.rank())));
  return ops::shape_value(node.graph(), sizes_between(x, start, end));
}

Value convert_size(const NodeContext& node) { return ops::size_value(node.graph(), product(node.input(0).shape())); }

/// The size that makes `count` elements together with `others`.
Dim remaining_size(const Dim& count, const Dim& others) {
  const std::optional<Dim> exact = others.is(0) ? std::nullopt : loop::divide_exactly(count, others);
  return exact ? *exact : loop::floor_div(count, others);
}

/// In the requested shape, 0 stands for the input's size on that axis and -1 for whatever is left. An entry that is
/// computed from the sizes of tensors stands for itself, so that an empty batch keeps the shape that was meant.
Value convert_reshape(const NodeContext& node) {
  Value x = node.input(0);
  Shape shape = node.sizes(node.opset() < 5 ? list_attribute(node, "shape") : node.input(1), {-1, loop::max_size});
  const auto is_plain_size = [&](const Dim& size) { return !size.integer() && node.is_never_negative(size); };
  Shape is_open(shape.size(), false);
  Dim open_count = int64_t{0};
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    Dim& size = shape[axis];
    if (is_plain_size(size)) continue;
    is_open[axis] = size == -1;
    open_count = open_count + loop::cast(DType::I64, is_open[axis]);
    if (!node.flag("allowzero") && (axis < x.rank() || size.is(0))) {
      size = size.is(0) ? x.dim(axis) : loop::select(size == 0, x.dim(axis), size);
    }
    size = loop::select(is_open[axis], 1, size);
  }
  x = ops::require(x, open_count <= 1, "the shape has -1 on {} axes", {open_count});
  if (!open_count.is(0)) {
    const Dim rest = remaining_size(product(x.shape()), product(shape));
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = loop::select(is_open[axis], rest, shape[axis]);
  }
  return ops::reshape(x, std::move(shape));
}

Value convert_flatten(const NodeContext& node) {
  const Value x = node.input(0);
  const int64_t requested = node.integer("axis", 1);
  const int64_t axis = requested == x.rank() ? requested : normalise_axis(requested, x.rank());
  return ops::reshape(x, {product(sizes_between(x, 0, axis)), product(sizes_between(x, axis, x.rank()))});
}

Axes unit_axes(const NodeContext& node, Value x) {
  Axes axes = all_axes(x.rank());
  std::erase_if(axes, [&](int64_t axis) { return node.known_size(x.dim(axis) == 1, "which axes have size 1") == 0; });
  return axes;
}

Value convert_squeeze(const NodeContext& node) {
  Value x = node.input(0);
  Axes axes = axes_of(node, 1, 13).value_or(Axes());
  if (axes.empty()) axes = unit_axes(node, x);
  for (const int64_t axis : axes) {
    if (!x.dim(axis).integer()) continue;  // The reshape checks it when it runs.
    x = ops::require(x, x.dim(axis) == 1, "axis {} has size {}, not 1", {axis, x.dim(axis)});
  }
  return ops::squeeze(x, std::move(axes));
}

Value convert_unsqueeze(const NodeContext& node) {
  const std::optional<Axes> axes = axes_of(node, 1, 13);
  if (!axes) throw model_error("it needs axes");
  return ops::unsqueeze(node.input(0), *axes);
}

Value convert_expand(const NodeContext& node) {
  Value x = node.input(0);
  const Shape target = node.sizes(node.input(1), plain_sizes);
  for (int64_t axis = 1; axis <= std::min(x.rank(), std::ssize(target)); ++axis) {
    const Dim& from = x.dim(-axis);
    const Dim& to = target.end()[-axis];
    x = ops::require(x, from == to || from == 1 || to == 1, "the size {} cannot be expanded to {}", {from, to});
  }
  return ops::broadcast(x, ops::broadcast_shape(x.shape(), target));
}

}  // namespace

void add_shape_converters(ConverterTable& table) {
  table.add("Expand", 8, convert_expand);
  table.add("Flatten", 1, convert_flatten);
  table.add("Identity", 1, convert_identity);
  table.add("Reshape", 1, convert_reshape);
  table.add("Shape", 1, convert_shape);
  table.add("Size", 1, convert_size);
  table.add("Squeeze", 1, convert_squeeze);
  table.add("Unsqueeze", 1, convert_unsqueeze);
}

}  // namespace ferrule::onnx
