#include "importers/paddle/operators/images.h"

#include <algorithm>

#include "ops/nn/common.h"

namespace ferrule::paddle {

bool has_channels_last(const NodeContext& node) { return node.text("data_format data_layout").ends_with('C'); }

Convert image_layer(Value (*layer)(const NodeContext&, Value)) {
  return [=](const NodeContext& node) {
    const Value x = node.input("Input X");
    return has_channels_last(node) ? ops::channels_last(layer(node, ops::channels_first(x))) : layer(node, x);
  };
}

int64_t spatial_rank(const NodeContext& node) { return node.source().op.find("3d") != std::string::npos ? 3 : 2; }

Axes per_axis(const NodeContext& node, Words names, int64_t least) {
  const int64_t rank = spatial_rank(node);
  Axes list = node.integers(names);
  if (list.size() < 2) list = Axes(rank, list.empty() ? least : list.front());
  const auto is_bad = [&](int64_t entry) { return entry < least || entry > INT32_MAX; };
  if (std::ssize(list) == rank && std::ranges::none_of(list, is_bad)) return list;
  throw model_error("\"{}\" cannot be {}: it must have {} entries from {} to {}", split(names).back(),
                    to_string(to_shape(list)), rank, least, INT32_MAX);
}

ops::Sliding sliding(const NodeContext& node, Value x, const Shape& taps) {
  const int64_t rank = spatial_rank(node);
  ops::require_rank(x, rank + 2, "the input");
  ops::Sliding settings{per_axis(node, "strides", 1), per_axis(node, "dilations", 1), Shape(rank, 0), Shape(rank, 0)};
  const std::string algorithm = node.choice("padding_algorithm", "EXPLICIT SAME VALID");
  if (algorithm == "SAME") {
    settings.dilations.assign(rank, 1);  // Paddle drops them.
    settings.pad_to_same(ops::spatial_shape(x), taps, ops::Sliding::OddPad::After);
  } else if (const Shape pads = node.sizes("paddings"); algorithm == "EXPLICIT" && std::ssize(pads) == 2 * rank) {
    for (int64_t axis = 0; axis < rank; ++axis) {
      settings.before[axis] = pads[2 * axis];
      settings.after[axis] = pads[2 * axis + 1];
    }
  } else if (algorithm == "EXPLICIT") {
    settings.before = settings.after = to_shape(per_axis(node, "paddings", 0));
  }
  return settings;
}

}  // namespace ferrule::paddle
