// Operators that read a shape, or give the same elements another one.
#include <algorithm>

#include "importers/common/idioms.h"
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

Value convert_reshape(const NodeContext& node) {
  Shape shape = node.sizes(node.opset() < 5 ? list_attribute(node, "shape") : node.input(1), {-1, loop::max_size});
  const auto is_never_negative = [&](const Dim& size) { return node.is_never_negative(size); };
  return idioms::reshape(node.input(0), std::move(shape), node.flag("allowzero"), is_never_negative);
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
  Axes axes = idioms::distinct_axes(axes_of(node, 1, 13).value_or(Axes()), x.rank());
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
