#pragma once

#include "importers/paddle/converter_table.h"
#include "ops/nn/sliding.h"

/// What the converters of layers on images share. An image is [batch, channels, space...].
namespace ferrule::paddle {

bool has_channels_last(const NodeContext& node);
/// `layer` takes and gives channels first, whichever way the operation has them.
Convert image_layer(Value (*layer)(const NodeContext&, Value));

/// How many spatial axes the operator is for: 3 if its name says so, and otherwise 2.
int64_t spatial_rank(const NodeContext& node);
/// A setting with one entry for each spatial axis, or one for all. It is `least` if it is missing.
Axes per_axis(const NodeContext& node, Words names, int64_t least);
ops::Sliding sliding(const NodeContext& node, Value x, const Shape& taps);

}  // namespace ferrule::paddle
