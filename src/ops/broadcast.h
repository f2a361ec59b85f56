#pragma once

#include "graph/builder.h"

/// NumPy's broadcasting, where a size that is only known at run time may turn out to be 1.
namespace ferrule::ops {

/// Repeats a tensor along new leading axes and along its axes of size 1.
struct Broadcast {
  static constexpr std::string_view name = "broadcast";
  Shape shape;
  static constexpr auto fields = std::tuple{field("shape", &Broadcast::shape)};

  TensorType infer(Inference& inference, const TensorType& x) const;
  Formula lower(const Index& at, const Operand& x) const;
};

/// Returns `x` if it has that shape.
Value broadcast(Value x, Shape shape);

/// The shape that two broadcast to. Whether they can is checked by `require_broadcast`.
Shape broadcast_shape(const Shape& a, const Shape& b);
void require_broadcast(Inference& inference, const Shape& from, const Shape& to);
/// Where the element `at` of shape `to` comes from.
Index broadcast_source(const Index& at, const Shape& from, const Shape& to);

}  // namespace ferrule::ops
