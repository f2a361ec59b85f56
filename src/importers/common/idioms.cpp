#include "importers/common/idioms.h"

#include <algorithm>
#include <array>

#include "importers/common/formulas.h"
#include "loop/simplify.h"
#include "loop/traverse.h"
#include "ops/indexing.h"
#include "ops/library.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"
#include "ops/require.h"

namespace ferrule::idioms {
namespace {

/// The size that makes `count` elements together with `others`.
Dim remaining_size(const Dim& count, const Dim& others) {
  const std::optional<Dim> exact = others.is(0) ? std::nullopt : loop::divide_exactly(count, others);
  return exact ? *exact : loop::floor_div(count, others);
}

/// Slices are written with the limits of int64 for "to the end". No axis is as long as `max_size`, so a number held
/// within that means the same, and arithmetic on it cannot overflow.
Dim held_in_range(const Dim& number) { return loop::simplify(loop::clamp(number, -loop::max_size, loop::max_size)); }

/// A start or end, counted from the front and held in [low, size + margin].
Dim resolve(SignTest is_never_negative, const Dim& written, const Dim& size, int64_t low, int64_t margin) {
  const Dim high = size + margin;
  if (loop::same(written, size) || written->bounds.min >= loop::max_size) return high;
  if (written.is(0) && margin == 0) return written;
  if (is_never_negative(written)) return loop::min(written, high);
  const Dim position = held_in_range(written);
  const Dim from_end = loop::max(position + size, low);
  return loop::select(position < 0, margin == 0 ? from_end : loop::min(from_end, high), loop::min(position, high));
}

Span forward_span(SignTest is_never_negative, const Dim& start, const Dim& end, const Dim& stride, const Dim& size) {
  const Dim first = resolve(is_never_negative, start, size, 0, 0);
  const Dim last = resolve(is_never_negative, end, size, 0, 0);
  return {first, loop::ceil_div(first.is(0) ? last : loop::max(last - first, 0), stride), stride};
}

Span backward_span(SignTest is_never_negative, const Dim& start, const Dim& end, const Dim& stride, const Dim& size) {
  const Dim first = resolve(is_never_negative, start, size, 0, -1);
  return {first, loop::ceil_div(loop::max(first - resolve(is_never_negative, end, size, -1, -1), 0), stride), -stride};
}

/// Arithmetic on sizes that a model does in int32, done in int64. The two differ only where the model's overflows.
Dim in_int64(const loop::Expr& narrow) {
  using enum loop::Operation;
  const auto is_size = [](const Dim& symbol) { return symbol->bounds.min >= 0; };
  if (narrow.operation() == Cast && narrow.operand(0).dtype() == DType::I64 &&
      std::ranges::all_of(loop::variables_in(narrow), is_size)) {
    return narrow.operand(0);
  }
  constexpr std::array arithmetic{Add, Sub, Mul, FloorDiv, TruncDiv, Min, Max};
  if (std::ranges::count(arithmetic, narrow.operation()) == 0) return loop::cast(DType::I64, narrow);
  return loop::apply(narrow.operation(), {in_int64(narrow.operand(0)), in_int64(narrow.operand(1))});
}

/// `count` elements of an axis from position `first`, where the axis goes on past both its ends as `mode` says.
Value continued(Value x, int64_t axis, const Dim& first, const Dim& count, std::string_view mode) {
  const Dim size = x.dim(axis);
  const auto number = [&](const Dim& value) { return ops::size_value(x.builder(), value); };
  const Value position = ops::iota(x.builder(), count) + number(first);
  if (mode == "edge") return ops::gather(x, ops::clamp(position, 0, number(size - 1)), axis);
  if (mode == "wrap") return ops::gather(x, floor_mod(position, number(size)), axis);
  const Value period = number(2 * (size - 1));
  const Value phase = floor_mod(position, period);
  return ops::gather(x, ops::min(phase, period - phase), axis);
}

Value positions_along(Value x, int64_t axis) {
  return ops::along_axis(ops::iota(x.builder(), x.dim(axis)), axis, x.rank());
}

/// Int32s that are the larger the more extreme an element is. Every NaN has the same, highest one, and -0 has that of
/// 0. No step is used twice, so that all of them fuse into a reduction.
Value ranks_of(loop::Operation extreme, Value x) {
  const bool is_max = extreme == loop::Operation::Max;
  if (is_integer(x.dtype())) return is_max ? ops::cast(x, DType::I32) : ~ops::cast(x, DType::I32);
  constexpr int32_t first_nan = 0x7f800001;
  const Value magnitude = ops::min(ops::bitcast(ops::abs(x), DType::I32), first_nan);
  const Value minus_magnitude = (is_max ? INT32_MIN : 0) - ops::bitcast(x, DType::I32);
  return ops::select(is_max ? x < 0 : x > 0, minus_magnitude, magnitude);
}

/// One reduction, of int64 keys that hold an element's rank above its position.
Value position_by_keys(loop::Operation extreme, Value x, int64_t axis, bool last) {
  const int64_t room = bits_of(x.dtype()) < 32 ? loop::max_size : int64_t{1} << 32;
  const Value ranks = ops::cast(last ? ranks_of(extreme, x) : ~ranks_of(extreme, x), DType::I64);
  const Value keys = ranks * static_cast<double>(room) + positions_along(x, axis);
  const Value best = last ? ops::reduce_max(keys, {axis}) : ops::reduce_min(keys, {axis});
  return ops::require(best & ops::scalar_like(best, static_cast<double>(room - 1)), x.dim(axis) <= room,
                      "axis {} has {} elements, and at most {} can be searched", {axis, x.dim(axis), room});
}

/// Two reductions: for the extreme, and for where it is.
Value position_by_search(loop::Operation extreme, Value x, int64_t axis, bool last) {
  Value is_extreme = ops::equal(x, ops::reduce(extreme, x, {axis}));
  if (is_float(x.dtype())) is_extreme = is_extreme | ops::not_equal(x, x);
  return last ? ops::reduce_max(ops::select(is_extreme, positions_along(x, axis), 0), {axis})
              : ops::reduce_min(ops::select(is_extreme, positions_along(x, axis), loop::max_size), {axis});
}

}  // namespace

Dim without_narrowing(const Dim& size) {
  if (size.integer()) return size;
  return loop::simplify(loop::transform(size, [](const loop::Expr& part) {
    const bool widens = part.operation() == loop::Operation::Cast && part.dtype() == DType::I64 &&
                        part.operand(0).dtype() == DType::I32;
    return widens ? in_int64(part.operand(0)) : part;
  }));
}

Value reshape(Value x, Shape shape, bool allow_zero, SignTest is_never_negative) {
  const auto is_plain_size = [&](const Dim& size) { return !size.integer() && is_never_negative(size); };
  Shape is_open(shape.size(), false);
  Dim open_count = int64_t{0};
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    Dim& size = shape[axis];
    if (is_plain_size(size)) continue;
    is_open[axis] = size == -1;
    open_count = open_count + loop::cast(DType::I64, is_open[axis]);
    if (!allow_zero && (axis < x.rank() || size.is(0))) {
      size = size.is(0) ? x.dim(axis) : loop::select(size == 0, x.dim(axis), size);
    }
    size = loop::select(is_open[axis], 1, size);
  }
  x = ops::require(x, open_count <= 1, "the shape has -1 on {} axes", {open_count});
  if (!open_count.is(0)) {
    const Dim rest = remaining_size(product(x.shape()), product(shape));
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = loop::select(is_open[axis], rest, shape[axis]);
  }
  return ops::reshape(x, std::move(shape));
}

Span span_of(const Dim& size, const Dim& start, const Dim& end, const Dim& step, SignTest is_never_negative) {
  const Dim held = held_in_range(step);
  const Span forward = forward_span(is_never_negative, start, end, loop::max(held, 1), size);
  const Span backward = backward_span(is_never_negative, start, end, loop::max(-held, 1), size);
  return {loop::select(held > 0, forward.start, backward.start),
          loop::select(held > 0, forward.length, backward.length), held};
}

Value slice(Value x, const Axes& axes, const Shape& starts, const Shape& ends, Shape steps,
            SignTest is_never_negative) {
  if (steps.empty()) steps.assign(starts.size(), int64_t{1});
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    throw model_error("it has {} starts, {} ends, {} axes and {} steps", starts.size(), ends.size(), axes.size(),
                      steps.size());
  }
  ops::normalise_axes(axes, x.rank());

  Shape all_starts(x.rank(), 0);
  Shape all_lengths = x.shape();
  Shape all_steps(x.rank(), 1);
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t axis = normalise_axis(axes[i], x.rank());
    const Span span = span_of(x.dim(axis), starts[i], ends[i], steps[i], is_never_negative);
    x = ops::require(x, span.step != 0, "the step on axis {} is 0", {axis});
    all_starts[axis] = span.start;
    all_lengths[axis] = span.length;
    all_steps[axis] = span.step;
  }
  return ops::slice(x, std::move(all_starts), std::move(all_lengths), std::move(all_steps));
}

Value flipped(Value x, int64_t axis) { return ops::slice_axis(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Values split(Value x, int64_t axis, const Shape& sizes) {
  Shape starts{int64_t{0}};
  for (const Dim& size : sizes) starts.push_back(loop::simplify(starts.back() + size));
  x = ops::require(x, starts.back() == x.dim(axis), "the parts add up to {}, and the axis has size {}",
                   {starts.back(), x.dim(axis)});
  Values parts;
  for (size_t i = 0; i < sizes.size(); ++i) parts.push_back(ops::slice_axis(x, axis, starts[i], sizes[i]));
  return parts;
}

Value pad_from_inside(Value x, const Shape& before, const Shape& after, std::string_view mode) {
  Axes padded;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim cut = loop::max(-before[axis], 0);
    x = ops::slice_axis(x, axis, cut, x.dim(axis) - cut - loop::max(-after[axis], 0));
    if (!loop::can_prove(before[axis] <= 0 && after[axis] <= 0)) padded.push_back(axis);
  }
  const auto pad_along = [&](Value part, std::span<const int64_t> axes) {
    for (const int64_t axis : axes) {
      const Dim lead = loop::max(before[axis], 0);
      part = continued(part, axis, -lead, lead + part.dim(axis) + loop::max(after[axis], 0), mode);
    }
    return part;
  };
  const int64_t last = x.rank() - 1;
  if (padded.empty() || padded.back() != last) return pad_along(x, padded);

  // Along the last axis only the borders are gathered, so that the rest is copied in whole runs.
  padded.pop_back();
  const Value left = continued(x, last, -loop::max(before[last], 0), loop::max(before[last], 0), mode);
  const Value right = continued(x, last, x.dim(last), loop::max(after[last], 0), mode);
  return ops::concat({pad_along(left, padded), pad_along(x, padded), pad_along(right, padded)}, last);
}

Axes distinct_axes(Axes axes, int64_t rank) {
  for (int64_t& axis : axes) axis = normalise_axis(axis, rank);
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  return axes;
}

Values top_k(Value x, const Dim& k, int64_t axis, bool largest) {
  const Value rows = ops::move_axis(x, axis, -1);
  Shape shape = rows.shape();
  shape.pop_back();
  const Dim count = product(shape);
  shape.push_back(k);

  const Value best = ops::call_library(x.builder(), "library.top_k", {ops::reshape(rows, {count, x.dim(axis)})},
                                       {k, largest}, {DType::I64, {count, k}});
  const Value indices = ops::move_axis(ops::reshape(best, shape), -1, axis);
  return {ops::gather_elements(x, indices, axis), indices};
}

Values unique(Value x, int64_t axis, bool sorted) {
  const Value slices = ops::move_axis(x, axis, 0);
  const Value rows = ops::reshape(slices, {x.dim(axis), product(std::span(slices.shape()).subspan(1))});

  const Dim count = x.builder().new_symbol("unique");
  const TensorType per_group{DType::I64, {count}};
  const ops::LibraryCall call{"library.unique", {sorted}, {per_group, {DType::I64, {x.dim(axis)}}, per_group}, {count}};
  Values results = ops::call_library(x.builder(), call, {rows});
  results.insert(results.begin(), ops::gather(x, results.front(), axis));
  return results;
}

Value position_of(loop::Operation extreme, Value x, int64_t axis, bool last) {
  const DType dtype = x.dtype();
  const bool has_rank = dtype == DType::F32 || dtype == DType::I32 || (is_integer(dtype) && bits_of(dtype) <= 16);
  const Value position = (has_rank ? position_by_keys : position_by_search)(extreme, x, axis, last);
  return ops::require(position, x.dim(axis) > 0 || product(position.shape()) == 0, "axis {} is empty", {axis});
}

}  // namespace ferrule::idioms
