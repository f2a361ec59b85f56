#include "importers/common/idioms.h"
#include "importers/onnx/operators/building_blocks.h"

namespace ferrule::onnx {
namespace {

Value pad(const NodeContext& node, const Shape& amounts, const Axes& axes, Value fill) {
  Value x = node.input(0);
  if (amounts.size() != 2 * axes.size()) throw model_error("it has {} pads for {} axes", amounts.size(), axes.size());
  ops::normalise_axes(axes, x.rank());
  Shape before(x.rank(), int64_t{0});
  Shape after = before;
  for (size_t i = 0; i < axes.size(); ++i) {
    before[normalise_axis(axes[i], x.rank())] = amounts[i];
    after[normalise_axis(axes[i], x.rank())] = amounts[axes.size() + i];
  }
  const std::string mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") return ops::pad(x, std::move(before), std::move(after), fill);
  return idioms::pad_from_inside(x, before, after, mode);
}

Value convert_pad_2(const NodeContext& node) {
  const Value x = node.input(0);
  const Shape amounts = node.sizes(list_attribute(node, "pads"), signed_sizes);
  return pad(node, amounts, all_axes(x.rank()), ops::scalar_like(x, node.real("value", 0)));
}

Value convert_pad(const NodeContext& node) {
  const Value x = node.input(0);
  const Value fill = node.optional_input(2);
  const bool has_fill = fill && !product(fill.shape()).is(0);
  const Axes axes = axes_of(node, 3, 11).value_or(all_axes(x.rank()));
  // ONNX Runtime also takes the pads as a matrix of one row.
  const Shape shape = node.input(1).rank() == 2 ? Shape{1, 2 * axes.size()} : Shape{2 * axes.size()};
  const Value amounts = ops::with_shape(node.input(1), shape, "the pads");
  return pad(node, node.sizes(amounts, signed_sizes), axes,
             has_fill ? as_scalar(fill) : zero_of(node.graph(), x.dtype()));
}

Value convert_center_crop_pad(const NodeContext& node) {
  const Value x = node.input(0);
  const Axes axes = node.integers("axes", all_axes(x.rank()));
  ops::normalise_axes(axes, x.rank());
  const Shape sizes = node.sizes(ops::with_shape(node.input(1), {axes.size()}, "the shape"), plain_sizes);
  Shape before(x.rank(), 0);
  Shape after = before;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = normalise_axis(axes[i], x.rank());
    // An odd element is added to, or cut from, the end.
    const Dim growth = sizes[i] - x.dim(axis);
    before[axis] = loop::select(growth < 0, -loop::floor_div(-growth, 2), loop::floor_div(growth, 2));
    after[axis] = growth - before[axis];
  }
  return ops::pad(x, std::move(before), std::move(after), zero_of(node.graph(), x.dtype()));
}

}  // namespace

void add_padding_converters(ConverterTable& table) {
  table.add("CenterCropPad", 18, convert_center_crop_pad);
  table.add("Pad", 2, convert_pad_2);
  table.add("Pad", 11, convert_pad);
}

}  // namespace ferrule::onnx
