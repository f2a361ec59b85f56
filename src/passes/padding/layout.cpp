#include "passes/padding/layout.h"

#include "graph/match.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/index_maps.h"

namespace ferrule::passes {
namespace {

Dim exact_quotient(const Dim& dividend, const Dim& divisor) {
  if (loop::same(dividend, divisor)) return int64_t{1};
  const std::optional<Dim> quotient = loop::divide_exactly(dividend, divisor);
  if (!quotient) throw internal_error("an axis of size {} lacks a factor", to_string(Shape{dividend}));
  return loop::simplify(*quotient);
}

/// A shape in which the rows and the positions each have an axis of their own.
struct SplitShape {
  Shape sizes;
  Axes order;  ///< The rows, the positions, and then the other axes.

  SplitShape(const Shape& shape, const TokenLayout& layout) : order(2) {
    const std::optional<SubAxis> parts[] = {layout.batch, layout.position};
    const bool is_batch_outside = !layout.batch || !layout.position ||
                                  loop::divide_exactly(layout.batch->stride, parts[1]->stride * parts[1]->size);
    if (!layout.batch) sizes.emplace_back(int64_t{1});
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      Dim rest = shape[axis];
      for (const int part : {is_batch_outside ? 0 : 1, is_batch_outside ? 1 : 0}) {
        if (!parts[part] || parts[part]->axis != axis) continue;
        add_other(exact_quotient(rest, loop::simplify(parts[part]->size * parts[part]->stride)));
        order[part] = std::ssize(sizes);
        sizes.push_back(parts[part]->size);
        rest = parts[part]->stride;
      }
      add_other(rest);
    }
  }

 private:
  void add_other(const Dim& size) {
    if (size.is(1)) return;
    order.push_back(std::ssize(sizes));
    sizes.push_back(size);
  }
};

}  // namespace

Shape TokenLayout::resized(Shape shape, const Dim& rows, const Dim& length) const {
  if (batch) shape[batch->axis] = exact_quotient(shape[batch->axis], batch->size) * rows;
  if (position) shape[position->axis] = exact_quotient(shape[position->axis], position->size) * length;
  return simplified(std::move(shape));
}

Value TokenLayout::fitted(Value x) const {
  Shape shape = x.shape();
  for (const std::optional<SubAxis>& part : {batch, position}) {
    if (part && !part->fits(x)) shape[part->axis] = part->size;
  }
  return ops::broadcast(x, shape);
}

Value TokenLayout::tokens_first(Value x) const {
  const SplitShape split(x.shape(), *this);
  return ops::transpose(ops::reshape(x, split.sizes), split.order);
}

Value TokenLayout::slots_first(Value packed, const Shape& shape, const Dim& slots) const {
  SplitShape split(shape, *this);
  split.sizes[split.order[0]] = 1;
  split.sizes[split.order[1]] = slots;
  return ops::squeeze(ops::transpose(ops::reshape(packed, split.sizes), split.order), {0});
}

Value TokenLayout::restored(Value x, const Shape& shape) const {
  const SplitShape split(shape, *this);
  return ops::reshape(ops::transpose(x, ops::inverse_permutation(split.order)), resized(shape, x.dim(0), x.dim(1)));
}

Value TokenLayout::spread(Value per_token, const Shape& shape) const {
  Shape narrow(shape.size(), int64_t{1});
  for (const std::optional<SubAxis>& part : {batch, position}) {
    if (part) narrow[part->axis] = shape[part->axis];
  }
  const SplitShape split(narrow, *this);
  Shape column = per_token.shape();
  column.resize(split.sizes.size(), int64_t{1});
  return restored(ops::broadcast(ops::reshape(per_token, column), ops::permuted(split.sizes, split.order)), narrow);
}

TokenLayout layout_along(Value x, int64_t position_axis) {
  return {x.dim(0).is(1) ? std::nullopt : std::optional(SubAxis::whole(x, 0)), SubAxis::whole(x, position_axis)};
}

std::optional<std::vector<TokenLayout>> input_layouts(const Node& node, const TokenLayout& result) {
  const std::optional<InputAxes> positions = input_axes(node, *result.position);
  const std::optional<InputAxes> rows = result.batch ? input_axes(node, *result.batch) : InputAxes(node.inputs.size());
  if (!positions || !rows) return std::nullopt;
  std::vector<TokenLayout> layouts;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    TokenLayout& layout = layouts.emplace_back(TokenLayout{(*rows)[i], (*positions)[i]});
    for (const auto& [own, of_result] : {std::pair(layout.batch, result.batch), {layout.position, result.position}}) {
      if (own && !own->fits(node.inputs[i]) && !of_result->is_whole_in(node.output())) return std::nullopt;
    }
    if (!layout.batch || layout.position) continue;
    // What a row's tokens share must be repeated for each, which only an operand that broadcasts allows.
    const int64_t axis = result.position->axis - (node.output().rank() - node.inputs[i].rank());
    if (!is_any<ops::Elementwise, ops::Broadcast>(node) || axis < 0 || !result.position->is_whole_in(node.output())) {
      return std::nullopt;
    }
    layout.position = SubAxis{axis, int64_t{1}};
  }
  return layouts;
}

std::optional<TokenLayout> result_layout(const Node& node, size_t input, const TokenLayout& layout) {
  const TokenLayout result{layout.batch ? result_axis(node, input, *layout.batch) : std::nullopt,
                           result_axis(node, input, *layout.position)};
  return result.position && result.batch.has_value() == layout.batch.has_value() ? std::optional(result) : std::nullopt;
}

}  // namespace ferrule::passes
