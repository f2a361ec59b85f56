#pragma once

#include "importers/paddle/node_context.h"

/// Boxes are x1, y1, x2, y2 along a last axis. Their `border` is 1 where the corners are whole pixels that both lie
/// inside the box, and otherwise 0.
namespace ferrule::paddle {

/// Each has x and then y along its last axis.
struct Corners {
  Value low;
  Value high;

  /// Also for anything else that is two such pairs.
  static Corners of(Value boxes);
  Value boxes() const;
  Value size(double border) const;
  Value centre(double border) const;
  /// 0 for a box that is inside out. The last axis stays, with size 1.
  Value area(double border) const;
};

/// Moves the centres of `anchors` by `shift` times their size, and scales that by exp(`growth`).
Corners decode_boxes(const Corners& anchors, Value shift, Value growth, double border);
/// Whether both numbers of each pair are true. The last axis stays, with size 1.
Value both(Value pairs);
/// How often each of `images` occurs in a vector, as int32.
Value count_by_image(Value image, const Dim& images);
/// The image that each of `boxes` lies in, from the number in each that the slot "RoisNum" has.
Value image_of_each(const NodeContext& node, Value boxes);

}  // namespace ferrule::paddle
