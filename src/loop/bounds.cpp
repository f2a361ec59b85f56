#include "loop/bounds.h"

#include <algorithm>
#include <bit>

namespace ferrule::loop {
namespace {

using enum Operation;

/// The bounds of a mathematical result, before it is made to fit its type.
struct Range {
  WideInteger min;
  WideInteger max;

  Range(WideInteger low, WideInteger high) : min(low), max(high) {}
  Range(Interval interval) : min(interval.min), max(interval.max) {}

  Interval saturated() const {
    constexpr Interval all;
    return {static_cast<int64_t>(std::clamp<WideInteger>(min, all.min, all.max)),
            static_cast<int64_t>(std::clamp<WideInteger>(max, all.min, all.max))};
  }
};

Range hull(Range a, Range b) { return {std::min(a.min, b.min), std::max(a.max, b.max)}; }
Range operator-(Range a) { return {-a.max, -a.min}; }
Range operator+(Range a, Range b) { return {a.min + b.min, a.max + b.max}; }

Range operator*(Range a, Range b) {
  const auto [low, high] = std::minmax({a.min * b.min, a.min * b.max, a.max * b.min, a.max * b.max});
  return {low, high};
}

Range quotient(Range a, Range b, bool floors) {
  if (b.min < 0) return hull(a, -a);
  if (b.max == 0) return {0, 0};
  const auto divide = [&](WideInteger x, WideInteger y) { return floors ? floor_quotient(x, y) : x / y; };
  const WideInteger least = std::max<WideInteger>(b.min, 1);
  const Range result{divide(a.min, a.min < 0 ? least : b.max), divide(a.max, a.max < 0 ? b.max : least)};
  return b.min == 0 ? hull(result, {0, 0}) : result;
}

Range remainder(Range a, Range b, bool floors) {
  const Range like_divisor = hull({b.min + 1, b.max - 1}, {0, 0});
  if (floors && (a.min < 0 || b.min < 0)) return like_divisor;
  const WideInteger largest = std::max(-like_divisor.min, like_divisor.max);
  return hull({std::max(a.min, -largest), std::min(a.max, largest)}, {0, 0});
}

Range bitwise(Operation operation, Range a, Range b, Range unknown) {
  if (operation == And && (a.min >= 0 || b.min >= 0)) {
    return {0, std::min(a.min >= 0 ? a.max : b.max, b.min >= 0 ? b.max : a.max)};
  }
  if (a.min < 0 || b.min < 0) return unknown;
  return {0, (WideInteger{1} << std::bit_width(static_cast<uint64_t>(a.max | b.max))) - 1};
}

Range shifted_right(Range a, Range count, int width) {
  if (count.min < 0 || count.max >= width) return hull(a, {a.min < 0 ? -1 : 0, 0});
  return hull({a.min >> count.min, a.max >> count.min}, {a.min >> count.max, a.max >> count.max});
}

/// Decided comparisons have bounds of one point.
Range comparison(Operation operation, Range a, Range b) {
  if (operation == Less) return {a.max < b.min, a.min < b.max};
  if (operation == LessEqual) return {a.max <= b.min, a.min <= b.max};
  const bool must_meet = a.min == b.max && a.max == b.min;
  const bool may_meet = a.min <= b.max && b.min <= a.max;
  return operation == Equal ? Range{must_meet, may_meet} : Range{!may_meet, !must_meet};
}

bool has_bounds(DType dtype) { return dtype == DType::Bool || (is_integer(dtype) && dtype != DType::U64); }

Range exact_range(const ExprNode& node, Range unknown) {
  const Range a = node.operands.front()->bounds;
  const Range b = node.operands.back()->bounds;
  const DType from = node.operands.front().dtype();
  if (!has_bounds(from)) return unknown;
  // clang-format off
  switch (node.operation) {
    case Cast: return node.type.dtype == DType::Bool ? comparison(NotEqual, a, {0, 0}) : a;
    case Neg: return -a;
    case Abs: return {std::max<WideInteger>({a.min, -a.max, 0}), std::max(a.max, -a.min)};
    case Add: return a + b;
    case Sub: return a + -b;
    case Mul: return a * b;
    case FloorDiv: case TruncDiv: return quotient(a, b, node.operation == FloorDiv);
    case FloorMod: case TruncMod: return remainder(a, b, node.operation == FloorMod);
    case Min: return {std::min(a.min, b.min), std::min(a.max, b.max)};
    case Max: return {std::max(a.min, b.min), std::max(a.max, b.max)};
    case And: case Or: case Xor: return bitwise(node.operation, a, b, unknown);
    case ShiftRight: return shifted_right(a, b, bits_of(from));
    case Equal: case NotEqual: case Less: case LessEqual: return comparison(node.operation, a, b);
    case Select: case IfThenElse: return hull(node.operands[1]->bounds, b);
    case Ramp: return a + b * Range{0, node.type.lanes - 1};
    case Splat: case Shuffle: case MinLanes: case MaxLanes: return hull(a, b);
    default: return unknown;
  }
  // clang-format on
}

}  // namespace

Interval bounds_of(DType dtype) {
  return has_bounds(dtype) ? Interval{lowest_integer(dtype), highest_integer(dtype)} : Interval{};
}

Interval derive_bounds(const ExprNode& node) {
  if (!has_bounds(node.type.dtype)) return {};
  const Interval whole_type = bounds_of(node.type.dtype);
  const Range range = exact_range(node, whole_type);
  const bool fits = whole_type.min <= range.min && range.max <= whole_type.max;
  const bool is_size = node.type.dtype == DType::I64 && !node.is_data;
  return fits || is_size ? range.saturated() : whole_type;
}

Interval product_bounds(Interval a, Interval b) { return (Range(a) * Range(b)).saturated(); }

}  // namespace ferrule::loop
