#pragma once

#include "passes/sub_axes.h"

namespace ferrule::passes {

/// Where a tensor has the rows of a padded batch and their positions. It is the same along one that is absent, and a
/// batch of fixed size 1 is always absent. The packed tensor is what it would be for one row of all the kept tokens.
struct TokenLayout {
  std::optional<SubAxis> batch;
  /// For an operand that has only the batch, this is an axis of size 1, which the packed tokens will lie along.
  std::optional<SubAxis> position;

  bool operator==(const TokenLayout&) const = default;
  bool has_positions() const { return position && !position->size.is(1); }
  bool fits(Value x) const { return (!batch || batch->fits(x)) && (!position || position->fits(x)); }

  /// `shape` for another number of rows and positions.
  Shape resized(Shape shape, const Dim& rows, const Dim& length) const;
  /// `x`, with any axis that does not fit broadcast to its size.
  Value fitted(Value x) const;
  /// `x` as [rows, positions, others...], with size 1 for what is absent.
  Value tokens_first(Value x) const;
  /// The packed form of a tensor of this shape, as [slots, others...].
  Value slots_first(Value packed, const Shape& shape, const Dim& slots) const;
  /// The inverse of `tokens_first`, to `shape` as it is resized for the rows and positions of `x`.
  Value restored(Value x, const Shape& shape) const;
  /// A value [rows, positions] laid out to broadcast against a tensor of this shape.
  Value spread(Value per_token, const Shape& shape) const;
};

/// Of the first axis and another of `x`.
TokenLayout layout_along(Value x, int64_t position_axis);

/// The layout of each input, if the node treats each token on its own and can do so when they are packed.
std::optional<std::vector<TokenLayout>> input_layouts(const Node& node, const TokenLayout& result);
std::optional<TokenLayout> result_layout(const Node& node, size_t input, const TokenLayout& layout);

}  // namespace ferrule::passes
