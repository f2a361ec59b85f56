#pragma once

#include "ops/nn/conv.h"

/// Operators that hold each tap of each window as an element of its own.
namespace ferrule::ops {

/// Adds `columns`, which are [batch, channels * taps, windows], into images of the size `space`.
Value fold_patches(const Sliding& sliding, Value columns, const Shape& space, const Shape& taps);

/// A convolution whose taps are moved by `offsets`, [batch, offset groups * taps * axes, windows...], and multiplied by
/// the optional `mask`, [batch, offset groups * taps, windows...]. Between pixels it interpolates linearly.
Value deformable_conv(const Conv& settings, int64_t offset_groups, Value x, Value weights, Value offsets, Value mask,
                      Value bias);

}  // namespace ferrule::ops
