#include "ops/nn/resize.h"

#include <algorithm>
#include <cmath>

#include "graph/define_op.h"
#include "loop/simplify.h"
#include "ops/indexing.h"
#include "ops/nn/common.h"
#include "ops/nn/interpolation.h"
#include "ops/reduction.h"

namespace ferrule::ops {
namespace {

constexpr int64_t max_unrolled_taps = 4;
// A size times this does not overflow.
constexpr double max_exact_factor = 65536;

/// The resampling of one axis.
class AxisResampler {
 public:
  AxisResampler(const Resize& settings, Value x, int64_t position, Value scales, Value region)
      : settings_(settings),
        graph_(x.builder()),
        axis_(normalise_axis(settings.axes[position], x.rank())),
        old_size_(x.dim(axis_)),
        new_size_(settings.sizes[position]),
        scale_(scales ? entry(scales, 0, position) : Value()),
        // In float64 a ratio of sizes is exact where it matters: at a tie.
        dtype_(scales ? scales.dtype() : DType::F64) {
    if (!region) return;
    first_ = cast(entry(entry(region, 0, 0), 0, position), dtype_);
    last_ = cast(entry(entry(region, 0, 1), 0, position), dtype_);
  }

  Value operator()(Value x) const {
    if (const Dim times = repeats(); times.defined()) {
      return gather(x, iota(graph_, new_size_) / size_value(graph_, times), axis_);
    }
    const Value position = positions();
    const Value y =
        settings_.mode == "nearest" ? gather(x, held_inside(rounded(position)), axis_) : filter(x, position);
    if (!first_) return y;
    const Value is_outside = (position < 0) | (position > number(old_size_ - 1));
    return select(along_axis(is_outside, axis_, y.rank()), settings_.fill, y);
  }

 private:
  Value number(const Dim& size) const { return from_contents(graph_, dtype_, {size}, {}); }
  Value scale() const { return scale_ ? scale_ : number(new_size_) / number(old_size_); }
  Value over_scale(Value x) const { return scale_ ? x / scale_ : x * number(old_size_) / number(new_size_); }
  Value held_inside(Value index) const { return clamp(cast(index, DType::I64), 0, size_value(graph_, old_size_ - 1)); }

  /// How often each element is repeated, if that is all that happens.
  Dim repeats() const {
    const bool is_repetition =
        settings_.coordinates == "asymmetric"
            ? settings_.rounding == "floor" || settings_.rounding == "ceil_if_shrinking"
            : settings_.coordinates.starts_with("half_") && settings_.rounding.starts_with("half_");
    if (settings_.mode != "nearest" || !is_repetition || scale_ || old_size_.is(0)) return {};
    const std::optional<Dim> times = loop::divide_exactly(new_size_, old_size_);
    return times && times->integer() > 0 ? *times : Dim();
  }

  Value positions() const {
    const std::string& coordinates = settings_.coordinates;
    const Value i = cast(iota(graph_, new_size_), dtype_);
    if (coordinates == "align_corners") return between_corners(i);
    if (coordinates == "asymmetric") return over_scale(i);
    if (coordinates == "pixel_centre") return over_scale(i + 0.5);

    const Value centred = over_scale(i + 0.5) - 0.5;
    if (coordinates == "half_pixel") return centred;
    if (coordinates == "half_pixel_or_first") return select(number(new_size_) > 1, centred, 0);
    if (coordinates == "half_pixel_or_edge") return select(number(new_size_) > 1, centred, -0.5);
    if (coordinates != "half_pixel_symmetric") throw model_error("there are no \"{}\" coordinates", coordinates);
    return centred + (number(old_size_) - over_scale(number(new_size_))) / 2;
  }

  Value between_corners(Value i) const {
    const Value length = number(old_size_ - 1);
    const Value steps = number(loop::max(new_size_ - 1, 1));
    if (!first_) return i * length / steps;
    const Value spaced = first_ * length + i * (last_ - first_) * length / steps;
    return select(number(new_size_) > 1, spaced, (first_ + last_) / 2 * length);
  }

  Value rounded(Value position) const {
    const std::string& rounding = settings_.rounding;
    if (rounding == "floor") return floor(position);
    if (rounding == "ceil") return ceil(position);
    if (rounding == "half_down") return ceil(position - 0.5);
    if (rounding == "half_up") return floor(position + 0.5);
    if (rounding != "ceil_if_shrinking") throw model_error("there is no \"{}\" rounding", rounding);
    return select(scale() < 1, ceil(position), floor(position));
  }

  Taps taps(Value position) const {
    const Filter filter{settings_.mode == "cubic", settings_.cubic_slope};
    // Rounding may have raised the new size by up to a half. Taps beyond the widened filter get no weight.
    const Dim least_doubled_size = loop::max(scale_ ? 2 * new_size_ - 1 : 2 * new_size_, 1);
    const Dim widened_reach = loop::ceil_div(2 * filter.support() * old_size_, least_doubled_size);
    const Taps all = settings_.antialias
                         ? taps_around(position, filter, loop::max(widened_reach, filter.support()), min(scale(), 1))
                         : taps_around(position, filter);
    if (settings_.exclude_outside) return all.inside(old_size_).normalised();
    return settings_.antialias ? all.normalised() : all;
  }

  Value filter(Value x, Value position) const {
    const Taps all = taps(position);
    const Value index = held_inside(all.index);
    const Value weight = cast(all.weight, x.dtype());
    const std::optional<int64_t> count = index.dim(1).integer();
    if (!count || *count > max_unrolled_taps) {
      const Value spread = reshape(weight, joined({weight.shape(), Shape(x.rank() - axis_ - 1, 1)}));
      return squeeze(reduce_sum(weighted(gather(x, index, axis_), spread), {axis_ + 1}), {axis_ + 1});
    }

    // Written out, the sum is elementwise work that fuses with its neighbours.
    Value sum;
    for (int64_t tap = 0; tap < *count; ++tap) {
      const Value values = gather(x, entry(index, 1, tap), axis_);
      const Value term = weighted(values, along_axis(entry(weight, 1, tap), axis_, x.rank()));
      sum = sum ? sum + term : term;
    }
    return sum;
  }

  const Resize& settings_;
  GraphBuilder& graph_;
  int64_t axis_;
  Dim old_size_;
  Dim new_size_;
  Value scale_;
  DType dtype_;
  Value first_;
  Value last_;
};

/// floor(size * scale). A short binary fraction stays integer algebra, which later shape rules can see through.
Dim scaled_size(const Dim& size, Value scale) {
  if (const Tensor& known = scale.constant()) {
    const double factor = known.at(0).real();
    if (!(factor > 0 && factor < static_cast<double>(loop::max_size)))
      throw model_error("a scale cannot be {}: it must be above 0 and below {}", factor, loop::max_size);
    for (int64_t denominator = 1; denominator <= 64; denominator *= 2) {
      const double numerator = factor * static_cast<double>(denominator);
      if (numerator != std::floor(numerator) || numerator > max_exact_factor) continue;
      return loop::floor_div(size * static_cast<int64_t>(numerator), denominator);
    }
  }
  const Dim scaled = read_sizes(floor(size_like(scale, size) * scale), {0, loop::max_size}).front();
  return loop::clamp(scaled, 0, loop::max_size);
}

/// Whether a whole scale is known to be just the new size over the old.
bool is_ratio(double scale, const Dim& new_size, const Dim& old_size) {
  const bool is_whole = scale == std::floor(scale) && scale > 0 && scale <= max_exact_factor;
  return is_whole && loop::can_prove(new_size == old_size * static_cast<int64_t>(scale));
}

void require_one_per_axis(const Resize& settings, Value scales) {
  if (settings.sizes.size() != settings.axes.size()) {
    throw model_error("there are {} sizes for {} axes", settings.sizes.size(), settings.axes.size());
  }
  if (scales) require_float(with_shape(scales, {std::ssize(settings.axes)}, "the scales"), "the scales");
}

}  // namespace

Value Resize::decompose(Value x, Value scales, Value region) const {
  if (mode != "nearest" && mode != "linear" && mode != "cubic") throw model_error("there is no \"{}\" mode", mode);
  require_one_per_axis(*this, scales);
  const DType real = is_float(x.dtype())       ? accumulator_for(x.dtype())
                     : bits_of(x.dtype()) > 16 ? DType::F64
                                               : DType::F32;
  Value y = mode == "nearest" ? x : cast(x, real);
  // The last axis is read element by element, so it is resampled while the tensor is at its smallest.
  Axes order = all_axes(std::ssize(axes));
  if (!axes.empty() && loop::estimate(sizes[0]) > loop::estimate(x.dim(axes[0])) && !region)
    std::ranges::reverse(order);
  for (const int64_t i : order) y = AxisResampler(*this, x, i, scales, region)(y);
  return cast(is_float(x.dtype()) || mode == "nearest" ? y : round(y), x.dtype());
}

Value resize(Resize settings, Value x, Value scales, Value region) {
  require_one_per_axis(settings, scales);
  normalise_axes(settings.axes, x.rank());
  const Axes axes = std::exchange(settings.axes, {});
  const Shape sizes = simplified(std::exchange(settings.sizes, {}));
  Values kept_scales;
  bool scales_follow_from_sizes = true;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const Dim& old_size = x.dim(axes[i]);
    const Value scale = scales ? slice_axis(scales, 0, i, 1) : Value();
    const bool follows = !scale || (scale.constant() && is_ratio(scale.constant().at(0).real(), sizes[i], old_size));
    if (follows && !region && loop::same(sizes[i], old_size)) continue;
    settings.axes.push_back(normalise_axis(axes[i], x.rank()));
    settings.sizes.push_back(sizes[i]);
    kept_scales.push_back(scale);
    scales_follow_from_sizes &= follows;
  }
  if (settings.axes.empty()) return x;
  const bool needs_scales = region || !scales_follow_from_sizes;
  return add_node(std::move(settings), present({x, needs_scales ? concat(kept_scales, 0) : Value(), region}));
}

Value resize_by(Resize settings, Value x, Value scales, Value region) {
  scales = with_shape(scales, {std::ssize(settings.axes)}, "the scales");
  require_float(scales, "the scales");
  settings.sizes.clear();
  for (int64_t i = 0; i < std::ssize(settings.axes); ++i) {
    settings.sizes.push_back(scaled_size(x.dim(settings.axes[i]), entry(scales, 0, i)));
  }
  return resize(std::move(settings), x, scales, region);
}

void add_resize_ops(OpTable& table) { add_ops<Resize>(table); }

}  // namespace ferrule::ops
