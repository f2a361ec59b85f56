#pragma once

#include "importers/onnx/node_context.h"
#include "ops/nn/pool.h"

/// The attributes that convolutions and pools share.
namespace ferrule::onnx {

/// A list of this length whose entries are `least` or more. One that is missing holds `least` throughout.
Axes window_list(const NodeContext& node, std::string_view name, size_t length, int64_t least);
/// `strides`, `dilations` and `pads`, for this many spatial axes.
ops::Sliding explicit_sliding(const NodeContext& node, size_t axes);
/// The side that `auto_pad` gives an odd pad to, if it asks for the same size.
std::optional<ops::Sliding::OddPad> same_padding(const NodeContext& node);
/// All four attributes, for a window of these taps over the image `x`.
ops::Sliding sliding(const NodeContext& node, Value x, const Shape& taps);

Axes kernel_shape(const NodeContext& node);
/// With room for a window that is a little larger than the padded image.
ops::Pooling pooling(const NodeContext& node, Value x);

}  // namespace ferrule::onnx
