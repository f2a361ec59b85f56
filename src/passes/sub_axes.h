#pragma once

#include <optional>

#include "graph/builder.h"

/// Which primitives treat each position of an axis on its own, so that they can be run on some positions alone.
namespace ferrule::passes {

/// An axis, or a factor of one that a reshape has merged with others. Its position is (index / stride) % size.
struct SubAxis {
  int64_t axis = 0;
  Dim size;
  Dim stride = int64_t{1};

  static SubAxis whole(Value x, int64_t axis) { return {axis, x.dim(axis)}; }
  bool is_whole_in(Value x) const { return stride.is(1) && loop::same(size, x.dim(axis)); }
  /// False for an operand whose size here is only known to broadcast to the result's.
  bool fits(Value x) const;
  SubAxis on(int64_t other_axis) const { return {other_axis, size, stride}; }
  bool operator==(const SubAxis& other) const;
};

/// For each input of a node, where it has a sub-axis of the result. One without it is the same for every position.
using InputAxes = std::vector<std::optional<SubAxis>>;

/// Nothing unless each position of the result along `along` needs only that same position of the inputs.
std::optional<InputAxes> input_axes(const Node& node, const SubAxis& along);
/// The other way: what a sub-axis of one input becomes.
std::optional<SubAxis> result_axis(const Node& node, size_t input, const SubAxis& along);

/// A node like `node`, whose inputs and whose result, of this shape, have other sizes along such sub-axes.
Value add_resized(GraphBuilder& graph, const Node& node, Values inputs, const Shape& shape);

}  // namespace ferrule::passes
