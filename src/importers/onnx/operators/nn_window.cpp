#include "importers/onnx/operators/nn_window.h"

#include <algorithm>

#include "ops/nn/common.h"

namespace ferrule::onnx {
namespace {

std::string auto_pad(const NodeContext& node) {
  // Some exporters write an empty string for the default.
  if (node.text("auto_pad", "").empty()) return "NOTSET";
  return node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

}  // namespace

Axes window_list(const NodeContext& node, std::string_view name, size_t length, int64_t least) {
  Axes list = node.integers(name);
  if (list.empty()) list.assign(length, least);
  if (list.size() != length) throw model_error("`{}` has {} entries, not {}", name, list.size(), length);
  const auto bad = std::ranges::find_if(list, [&](int64_t entry) { return entry < least || entry > loop::max_size; });
  if (bad != list.end()) {
    throw model_error("`{}` holds {}, and its entries must be from {} to {}", name, *bad, least, loop::max_size);
  }
  return list;
}

ops::Sliding explicit_sliding(const NodeContext& node, size_t axes) {
  const Axes pads = auto_pad(node) == "NOTSET" ? window_list(node, "pads", 2 * axes, 0) : Axes(2 * axes, 0);
  return {window_list(node, "strides", axes, 1), window_list(node, "dilations", axes, 1),
          to_shape(std::span(pads).first(axes)), to_shape(std::span(pads).last(axes))};
}

std::optional<ops::Sliding::OddPad> same_padding(const NodeContext& node) {
  const std::string mode = auto_pad(node);
  if (mode == "SAME_UPPER") return ops::Sliding::OddPad::After;
  if (mode == "SAME_LOWER") return ops::Sliding::OddPad::Before;
  return std::nullopt;
}

ops::Sliding sliding(const NodeContext& node, Value x, const Shape& taps) {
  const Shape space = ops::spatial_shape(x);
  ops::Sliding settings = explicit_sliding(node, space.size());
  if (const auto odd = same_padding(node)) settings.pad_to_same(space, taps, *odd);
  return settings;
}

Axes kernel_shape(const NodeContext& node) {
  if (!node.has("kernel_shape")) throw model_error("the attribute `kernel_shape` is missing");
  return node.integers("kernel_shape");
}

ops::Pooling pooling(const NodeContext& node, Value x) {
  const Axes window = kernel_shape(node);
  ops::Pooling settings{sliding(node, x, to_shape(window)), window};
  if (same_padding(node)) return settings;
  settings.ceil_mode = node.flag("ceil_mode");
  if (settings.ceil_mode) return settings;
  const std::vector<ops::WindowAxis> axes = settings.windows(x);
  for (size_t i = 0; i < axes.size(); ++i) settings.after[i] = axes[i].after + ops::overhang(axes[i]);
  return settings;
}

}  // namespace ferrule::onnx
