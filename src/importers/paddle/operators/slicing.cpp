// Operators that read and write elements by their position.
#include <algorithm>

#include "importers/common/formulas.h"
#include "importers/common/idioms.h"
#include "importers/common/indexing.h"
#include "importers/paddle/converter_table.h"
#include "importers/paddle/operators/arrays.h"
#include "loop/simplify.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/require.h"

namespace ferrule::paddle {
namespace {

constexpr int64_t max_parts = 1 << 16;

bool is_never_negative(const Dim& number) { return loop::can_prove(number >= 0); }

/// What an operation picks from one axis.
struct AxisRange {
  int64_t axis;
  idioms::Span span;
};

/// The axes that are indexed, as in x[i], and so go away.
Axes indexed_axes(const NodeContext& node, Value x) {
  return ops::normalise_axes(node.integers("decrease_axis decrease_axes"), x.rank());
}

std::vector<AxisRange> ranges_of(const NodeContext& node, Value x) {
  const Axes axes = node.integers("axes");
  const Axes indexed = indexed_axes(node, x);
  const Shape starts = node.sizes("StartsTensor StartsTensorList starts", signed_sizes);
  const Shape ends = node.sizes("EndsTensor EndsTensorList ends", signed_sizes);
  Shape steps = node.sizes("StridesTensor StridesTensorList StepsTensorList steps strides", signed_sizes);
  if (steps.empty()) steps.assign(axes.size(), int64_t{1});
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    throw model_error("it has {} starts, {} ends and {} steps for {} axes", starts.size(), ends.size(), steps.size(),
                      axes.size());
  }
  std::vector<AxisRange> ranges;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = normalise_axis(axes[i], x.rank());
    if (std::ranges::count(indexed, axis) > 0) {
      ranges.push_back(
          {axis, {loop::select(starts[i] < 0, starts[i] + x.dim(axis), starts[i]), int64_t{1}, int64_t{1}}});
      continue;
    }
    // Paddle 2 ends a slice that runs backwards past the first element with -1.
    const bool has_old_ends = node.format() == Format::Pdmodel;
    const Dim end = has_old_ends ? loop::select(steps[i] < 0 && ends[i] == -1, signed_sizes.min, ends[i]) : ends[i];
    ranges.push_back({axis, idioms::span_of(x.dim(axis), starts[i], end, steps[i], &is_never_negative)});
  }
  return ranges;
}

Value with_valid_step(Value x, const AxisRange& range) {
  return ops::require(x, range.span.step != 0, "the step on axis {} is 0", {range.axis});
}

Item convert_slice(const NodeContext& node) {
  if (!node.item("Input").is_tensor()) return slice_array(node);
  Value x = node.input("Input");
  for (const AxisRange& range : ranges_of(node, x)) {
    x = ops::slice_axis(with_valid_step(x, range), range.axis, range.span.start, range.span.length, range.span.step);
  }
  return ops::squeeze(x, indexed_axes(node, x));
}

/// A size of -1 takes the rest of its axis.
Value convert_crop(const NodeContext& node) {
  Value x = node.input();
  const Shape sizes = node.sizes("Shape ShapeTensor shape", {-1, loop::max_size});
  const Shape offsets = node.sizes("Offsets OffsetsTensor offsets");
  if (std::ssize(sizes) != x.rank() || std::ssize(offsets) != x.rank()) {
    throw model_error("it has {} sizes and {} offsets for {} axes", sizes.size(), offsets.size(), x.rank());
  }
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim size = loop::simplify(loop::select(sizes[axis] == -1, x.dim(axis) - offsets[axis], sizes[axis]));
    x = idioms::cropped(x, axis, offsets[axis], size);
  }
  return x;
}

/// The inverse of a slice: `part` at its positions on an axis of this size, and zeros at the others.
Value placed(Value part, const AxisRange& range, const Dim& size) {
  const auto [start, length, step] = range.span;
  const auto padded = [&](const Dim& lead, const Dim& trail) {
    Shape before(part.rank(), 0);
    Shape after = before;
    before[range.axis] = lead;
    after[range.axis] = trail;
    return ops::pad(part, simplified(before), simplified(after), ops::scalar_like(part, 0));
  };
  if (loop::can_prove(step == 1)) return padded(start, size - start - length);
  const auto number = [&](const Dim& value) { return ops::size_value(part.builder(), value); };
  const Value offset = ops::iota(part.builder(), size) - number(start);
  const Value source = idioms::floor_div(offset, number(step));
  const Value is_hit = ops::equal(source * number(step), offset) & (source >= 0) & (source < number(length));
  return ops::gather(padded(int64_t{0}, 1), ops::select(is_hit, source, number(length)), range.axis);
}

/// The shape of x[...] as Python has it, without the indexed axes and with one for each `None`.
Shape subscript_shape(const NodeContext& node, Value x, const Shape& sliced) {
  const Axes indexed = indexed_axes(node, x);
  const Axes added = node.integers("none_axes");
  auto next = added.begin();
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    for (; next != added.end() && *next <= axis; ++next) shape.emplace_back(int64_t{1});
    if (std::ranges::count(indexed, axis) == 0) shape.push_back(sliced[axis]);
  }
  shape.insert(shape.end(), added.end() - next, int64_t{1});
  return shape;
}

Value assigned_value(const NodeContext& node, DType dtype) {
  if (node.has("ValueTensor")) return ops::cast(node.input("ValueTensor"), dtype);
  const Value list = node.vector("values fp32_values fp64_values int32_values int64_values bool_values", dtype);
  return ops::reshape(list, node.sizes("shape"));
}

/// x[...] = value, as a choice for each element, so that it fuses with what is around it.
Value convert_set_value(const NodeContext& node) {
  Value x = node.input("Input");
  const std::vector<AxisRange> ranges = ranges_of(node, x);
  ops::normalise_axes(node.integers("axes"), x.rank());
  Shape sliced = x.shape();
  for (const AxisRange& range : ranges) {
    const auto& [start, length, step] = range.span;
    x = ops::require(with_valid_step(x, range), !length.is(1) ? Dim(true) : start >= 0 && start < x.dim(range.axis),
                     "the index {} is outside axis {}, of size {}", {start, range.axis, x.dim(range.axis)});
    sliced[range.axis] = loop::simplify(length);
  }

  Value value = assigned_value(node, x.dtype());
  const bool is_one_number = product(value.shape()).is(1);
  if (is_one_number) {
    value = ops::reshape(value, {});
  } else {
    Shape shape = subscript_shape(node, x, sliced);
    shape.insert(shape.begin(), std::max<int64_t>(value.rank() - std::ssize(shape), 0), int64_t{1});
    value = ops::reshape(ops::broadcast(value, shape), sliced);
  }
  const Value yes = ops::scalar(node.graph(), DType::Bool, 1);
  Value is_written = yes;
  for (const AxisRange& range : ranges) {
    const Value run = placed(ops::broadcast(yes, {sliced[range.axis]}), {0, range.span}, x.dim(range.axis));
    is_written = is_written & ops::along_axis(run, range.axis, x.rank());
    if (!is_one_number) value = placed(value, range, x.dim(range.axis));
  }
  return ops::select(is_written, value, x);
}

/// One of the `sections` may be -1, for what the others leave.
Values convert_split(const NodeContext& node) {
  const Value x = node.input();
  const int64_t axis = node.integer("AxisTensor axis", 0);
  Shape sizes = node.sizes("SectionsTensorList sections", {-1, loop::max_size});
  if (sizes.empty()) {
    const int64_t count = node.integer("num");
    if (count < 1 || count > max_parts) throw model_error("it cannot make {} parts, only 1 to {}", count, max_parts);
    sizes.assign(count, loop::floor_div(x.dim(axis), count));
  }
  Dim rest = x.dim(axis);
  for (const Dim& size : sizes) rest = loop::simplify(rest - loop::max(size, 0));
  for (Dim& size : sizes) size = loop::simplify(loop::select(size == -1, rest, size));
  return idioms::split(x, axis, sizes);
}

Values convert_unbind(const NodeContext& node) {
  const Value x = node.input();
  const int64_t axis = node.integer("axis", 0);
  const std::optional<int64_t> count = x.dim(axis).integer();
  if (!count || *count > max_parts) {
    throw unsupported_error("the size of axis {} must be known when compiling, and at most {}", axis, max_parts)
        .with_help("fix it with the `shapes` option");
  }
  Values parts;
  for (int64_t i = 0; i < *count; ++i) parts.push_back(ops::entry(x, axis, i));
  return parts;
}

Value convert_flip(const NodeContext& node) {
  Value x = node.input();
  for (const int64_t axis : node.integers("axis")) x = idioms::flipped(x, axis);
  return x;
}

Value convert_roll(const NodeContext& node) {
  const Shape shifts = node.sizes("ShiftsTensor shifts", signed_sizes);
  const Axes axes = node.has("axis") ? node.integers("axis") : Axes{0};
  if (shifts.size() != axes.size()) throw model_error("it has {} shifts for {} axes", shifts.size(), axes.size());
  Value x = node.has("axis") ? node.input() : ops::reshape(node.input(), {product(node.input().shape())});
  for (size_t i = 0; i < axes.size(); ++i) {
    const Value source = ops::iota(node.graph(), x.dim(axes[i])) - ops::size_value(node.graph(), shifts[i]);
    const Value size = ops::size_value(node.graph(), x.dim(axes[i]));
    x = ops::gather(x, ops::elementwise(loop::Operation::FloorMod, {source, size}), axes[i]);
  }
  return ops::reshape(x, node.input().shape());
}

Value convert_triangle(const NodeContext& node) {
  const Value x = node.input();
  const Value rows = ops::unsqueeze(ops::iota(node.graph(), x.dim(-2)), {1});
  const Value offset = ops::iota(node.graph(), x.dim(-1)) - rows;
  const Value diagonal = node.scalar("diagonal", DType::I64, 0);
  return ops::select(node.flag("lower", node.source().op == "tril") ? offset <= diagonal : offset >= diagonal, x, 0);
}

/// The diagonal becomes the last axis.
Value diagonal_of(Value x, int64_t offset, int64_t row_axis, int64_t column_axis) {
  row_axis = normalise_axis(row_axis, x.rank());
  column_axis = normalise_axis(column_axis, x.rank());
  if (row_axis == column_axis) throw model_error("its two axes must differ");
  Axes order = all_axes(x.rank());
  std::erase_if(order, [&](int64_t axis) { return axis == row_axis || axis == column_axis; });
  order.insert(order.end(), {row_axis, column_axis});
  const Dim& columns = x.dim(column_axis);
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  const Dim length = loop::max(loop::min(x.dim(row_axis) - row, columns - column), 0);
  return ops::slice_axis(ops::merge_trailing_axes(ops::transpose(x, order), -2), -1, columns * row + column, length,
                         columns + 1);
}

int64_t diagonal_offset(const NodeContext& node) {
  return std::clamp(node.integer("offset", 0), signed_sizes.min, signed_sizes.max);
}

Value convert_diagonal(const NodeContext& node) {
  return diagonal_of(node.input("Input"), diagonal_offset(node), node.integer("axis1", 0), node.integer("axis2", 1));
}

/// The diagonal of a matrix, or the matrix that has a vector as its diagonal.
Value convert_diag(const NodeContext& node) {
  const int64_t offset = diagonal_offset(node);
  if (node.input().rank() > 1) return diagonal_of(node.input(), offset, 0, 1);
  const Value x = idioms::flattened(node.input());
  const Value row =
      ops::pad(x, {std::max<int64_t>(offset, 0)}, {std::max<int64_t>(-offset, 0)}, ops::scalar_like(x, 0));
  const Value column = idioms::positions(row, 0);
  return ops::select(ops::equal(column - ops::unsqueeze(column, {1}), ops::size_value(node.graph(), offset)), row,
                     node.real("padding_value", 0));
}

}  // namespace

void add_slicing_converters(ConverterTable& table) {
  table.add({"crop", "crop_tensor"}, "X Shape Offsets", convert_crop);
  table.add({"diag", "diag_v2"}, convert_diag);
  table.add("diagonal", "Input", convert_diagonal);
  table.add("flip", convert_flip);
  table.add("roll", "X ShiftsTensor", convert_roll);
  table.add("set_value", "Input StartsTensor EndsTensor StridesTensor", convert_set_value);
  table.add({"set_value_with_tensor", ""}, "Input ValueTensor StartsTensor EndsTensor StridesTensor",
            convert_set_value);
  table.add("slice strided_slice", "Input StartsTensor EndsTensor StridesTensor", convert_slice);
  table.add("split", "X sections AxisTensor", convert_split);
  table.add({"split_with_num", ""}, "X AxisTensor", convert_split);
  table.add({"tril triu", "tril_triu"}, convert_triangle);
  table.add("unbind", convert_unbind);
  table.add("unstack", "X", "Y", convert_unbind);
}

}  // namespace ferrule::paddle
