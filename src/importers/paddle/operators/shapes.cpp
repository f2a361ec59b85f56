// Operators that rearrange, join and pad tensors.
#include <algorithm>

#include "importers/common/formulas.h"
#include "importers/common/idioms.h"
#include "importers/common/indexing.h"
#include "importers/paddle/converter_table.h"
#include "loop/simplify.h"
#include "loop/traverse.h"
#include "ops/broadcast.h"
#include "ops/nn/common.h"

namespace ferrule::paddle {
namespace {

/// For shapes in which -1 has a meaning.
constexpr loop::Interval open_sizes = {-1, loop::max_size};

Item convert_assign(const NodeContext& node) { return node.item(); }

/// Whether a number is worked out from the sizes of tensors alone. In a shape it is then a size, never -1.
bool is_from_sizes(const Dim& number) {
  if (number.integer()) return *number.integer() >= 0;
  return std::ranges::all_of(loop::variables_in(number), [](const Dim& symbol) { return symbol->bounds.min >= 0; });
}

Value convert_reshape(const NodeContext& node) {
  return idioms::reshape(node.input(), node.sizes("ShapeTensor Shape shape", open_sizes), false, &is_from_sizes);
}

Value convert_flatten(const NodeContext& node) {
  const Value x = node.input();
  if (x.rank() == 0) return ops::unsqueeze(x, {0});
  const auto first = x.shape().begin() + normalise_axis(node.integer("start_axis", 1), x.rank());
  const auto end = x.shape().begin() + normalise_axis(node.integer("stop_axis", 1), x.rank()) + 1;
  if (first >= end) throw model_error("its first axis comes after its last");
  return ops::reshape(x, ops::joined({{x.shape().begin(), first}, {product({first, end})}, {end, x.shape().end()}}));
}

Value convert_flatten_to_matrix(const NodeContext& node) {
  const Value x = node.input();
  const int64_t axis = normalise_axis(node.integer("axis", 1), x.rank() + 1);
  return ops::reshape(x,
                      {product(idioms::sizes_between(x, 0, axis)), product(idioms::sizes_between(x, axis, x.rank()))});
}

/// A listed axis stays if its size is known not to be 1.
Value convert_squeeze(const NodeContext& node) {
  const Value x = node.input();
  const Axes listed = node.integers("axes");
  if (x.rank() == 0) return x;
  if (listed.empty() && !fixed_sizes(x.shape())) {
    throw unsupported_error("it has no axes, so the sizes in {} decide a rank", to_string(x.shape()))
        .with_help("fix them with the `shapes` option");
  }
  Axes axes = all_axes(x.rank());
  std::erase_if(axes, [&](int64_t axis) {
    const auto is_this = [&](int64_t each) { return normalise_axis(each, x.rank()) == axis; };
    return loop::can_prove(x.dim(axis) != 1) || (!listed.empty() && std::ranges::none_of(listed, is_this));
  });
  return ops::squeeze(x, axes);
}

/// Each axis counts in the shape that those before it have made.
Value convert_unsqueeze(const NodeContext& node) {
  Shape shape = node.input().shape();
  for (const int64_t axis : node.integers("AxesTensorList AxesTensor axes")) {
    shape.insert(shape.begin() + normalise_axis(axis, std::ssize(shape) + 1), int64_t{1});
  }
  return ops::reshape(node.input(), std::move(shape));
}

Value convert_transpose(const NodeContext& node) {
  Axes permutation = node.integers("perm axis");
  for (int64_t& axis : permutation) axis = normalise_axis(axis, node.input().rank());
  return ops::transpose(node.input(), std::move(permutation));
}

Value convert_concat(const NodeContext& node) { return ops::concat(node.inputs(), node.integer("AxisTensor axis", 0)); }

Value convert_stack(const NodeContext& node) {
  const int64_t axis = node.integer("axis", 0);
  Values parts = node.inputs();
  for (Value& part : parts) part = ops::unsqueeze(part, {axis});
  return ops::concat(std::move(parts), axis);
}

Value convert_tile(const NodeContext& node) {
  const Value x = node.input();
  Shape times = node.sizes("RepeatTimes repeat_times_tensor ExpandTimes expand_times_tensor expand_times repeat_times");
  Shape sizes = x.shape();
  times.insert(times.begin(), std::max(times.size(), sizes.size()) - times.size(), 1);
  sizes.insert(sizes.begin(), times.size() - sizes.size(), 1);
  return idioms::tiled(ops::reshape(x, sizes), times);
}

/// -1 keeps a size.
Value convert_expand(const NodeContext& node) {
  const Value x = node.input();
  Shape shape =
      node.has("Y") ? node.input("Y").shape() : node.sizes("Shape expand_shapes_tensor shape target_shape", open_sizes);
  for (int64_t axis = 1; axis <= std::min(x.rank(), std::ssize(shape)); ++axis) {
    Dim& size = shape.end()[-axis];
    if (!is_from_sizes(size)) size = loop::select(size == -1, x.dim(-axis), size);
  }
  return ops::broadcast(x, simplified(std::move(shape)));
}

Values convert_broadcast_tensors(const NodeContext& node) {
  Values tensors = node.inputs();
  Shape shape;
  for (const Value x : tensors) shape = ops::broadcast_shape(shape, x.shape());
  for (Value& x : tensors) x = ops::broadcast(x, shape);
  return tensors;
}

Value convert_pad(const NodeContext& node) {
  const Value x = node.input();
  const Shape amounts = node.sizes("paddings", signed_sizes);
  if (std::ssize(amounts) != 2 * x.rank()) throw model_error("it has {} pads for {} axes", amounts.size(), x.rank());
  Shape before;
  Shape after;
  for (size_t i = 0; i < amounts.size(); ++i) (i % 2 == 0 ? before : after).push_back(amounts[i]);
  return ops::pad(x, std::move(before), std::move(after), node.scalar("pad_value", x.dtype(), 0));
}

/// Its amounts start with the innermost spatial axis.
Value convert_pad3d(const NodeContext& node) {
  Value x = node.input();
  ops::require_rank(x, 5, "the input");
  const Shape amounts = node.sizes("Paddings paddings", signed_sizes);
  if (amounts.size() != 6) throw model_error("it has {} pads for 3 axes", amounts.size());
  const int64_t innermost = node.text("data_format").ends_with('C') ? 3 : 4;
  Shape before(5, 0);
  Shape after = before;
  for (int64_t i = 0; i < 3; ++i) {
    before[innermost - i] = amounts[2 * i];
    after[innermost - i] = amounts[2 * i + 1];
  }
  const std::string mode = node.choice("mode", "constant reflect replicate circular");
  if (mode == "constant") return ops::pad(x, before, after, node.scalar("pad_value value", x.dtype(), 0));
  const std::string_view source = mode == "replicate" ? "edge" : mode == "circular" ? "wrap" : "reflect";
  return idioms::pad_from_inside(x, before, after, source);
}

}  // namespace

void add_shape_converters(ConverterTable& table) {
  table.add({"assign assign_array assign_out share_data", "assign share_data"}, convert_assign);
  table.add("broadcast_tensors", convert_broadcast_tensors);
  table.add("concat", "X AxisTensor", convert_concat);
  table.add({"expand", "expand_v2"}, "X Shape", convert_expand);
  table.add({"expand_as", "expand_as_v2"}, "X Y", convert_expand);
  table.add({"flatten", "flatten_contiguous_range"}, convert_flatten);
  table.add({"", "flatten2"}, convert_flatten_to_matrix);
  table.add("pad", "X pad_value", convert_pad);
  table.add("pad3d", "X Paddings", convert_pad3d);
  table.add({"reshape", "reshape2"}, "X Shape", convert_reshape);
  table.add({"squeeze", "squeeze2"}, "X axes", convert_squeeze);
  table.add("stack", "X", "Y", convert_stack);
  table.add({"tile", "tile expand"}, "X RepeatTimes", convert_tile);
  table.add({"transpose", "transpose2"}, convert_transpose);
  table.add({"unsqueeze", "unsqueeze2"}, "X axes", convert_unsqueeze);
}

}  // namespace ferrule::paddle
