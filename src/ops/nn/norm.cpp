#include "ops/nn/norm.h"

#include "graph/define_op.h"
#include "loop/simplify.h"
#include "ops/nn/common.h"
#include "ops/reduction.h"
#include "ops/window.h"

namespace ferrule::ops {
namespace {

Value standardise(Value x, const Axes& axes, double epsilon) {
  const Moments statistics = moments(x, axes);
  return statistics.centred * (1 / sqrt(statistics.variance + epsilon));
}

Value standardise_rows(Value rows, double epsilon) { return standardise(rows, {-1}, epsilon); }

/// With the channels last, as the convolutions around it have them, so that no transpose is left between the two.
Value standardise_images(Value x, double epsilon) {
  Axes space = all_axes(x.rank() - 1);
  space.erase(space.begin());
  return channels_first(standardise(channels_last(x), space, epsilon));
}

Value scale_and_shift(Value x, Value scale, Value bias) {
  if (scale) x = x * cast(scale, x.dtype());
  return bias ? x + cast(bias, x.dtype()) : x;
}

/// A vector with one entry for each channel of `x`, ready to broadcast against it.
Value per_channel(Value vector, Value x, std::string_view what) {
  return vector ? along_axis(with_shape(vector, {x.dim(1)}, what), 1, x.rank()) : vector;
}

}  // namespace

Value BatchNorm::decompose(Value x, Value scale, Value bias, Value mean, Value variance) const {
  require_float(x, "the input");
  const Value wide = widened(x);
  const auto vector = [&](Value parameter, std::string_view what) {
    return cast(with_shape(parameter, {x.dim(1)}, what), wide.dtype());
  };
  const Value deviation = sqrt(vector(variance, "the variance") + epsilon);
  const Value factor = vector(scale, "the scale") / deviation;
  const Value centre = vector(mean, "the mean") * factor;
  const Value shift = vector(bias, "the bias") - centre;
  return cast(scale_and_shift(wide, along_axis(factor, 1, x.rank()), along_axis(shift, 1, x.rank())), x.dtype());
}

Value LayerNorm::decompose(Value x, Value scale, Value bias) const {
  require_float(x, "the input");
  const Value rows = standardise_rows(merge_trailing_axes(widened(x), axis), epsilon);
  return cast(scale_and_shift(reshape(rows, x.shape()), scale, bias), x.dtype());
}

Value RmsNorm::decompose(Value x, Value scale) const {
  require_float(x, "the input");
  const Value rows = merge_trailing_axes(widened(x), axis);
  const Value scaled = rows * (1 / sqrt(reduce_mean(rows * rows, {-1}) + epsilon));
  return cast(scale_and_shift(reshape(scaled, x.shape()), scale, {}), x.dtype());
}

Value GroupNorm::decompose(Value x, Value scale, Value bias) const {
  require_float(x, "the input");
  const Dim& channels = x.dim(1);
  const bool is_per_channel = loop::same(groups, channels);
  if (!is_per_channel && loop::can_prove(groups < 1 || channels % groups != 0)) {
    throw model_error("the channels of {} do not divide into {} groups", to_string(x.type()), to_string(Shape{groups}));
  }
  const auto by_groups = [&] {
    const Value grouped =
        split_axis(widened(x), 1, {groups, is_per_channel ? Dim(1) : loop::floor_div(channels, groups)});
    return reshape(standardise_rows(merge_trailing_axes(grouped, 2), epsilon), x.shape());
  };
  const Value y = is_per_channel && x.rank() > 3 ? standardise_images(widened(x), epsilon) : by_groups();
  scale = per_channel(scale, x, "the scale");
  return cast(scale_and_shift(y, scale, per_channel(bias, x, "the bias")), x.dtype());
}

Value LocalResponseNorm::decompose(Value x) const {
  require_float(x, "the input");
  const Value wide = widened(channels_last(x));
  const Axes ones(x.rank(), 1);
  const Shape zeros(x.rank(), 0);
  ReduceWindow neighbours{loop::Operation::Add, ones, ones, ones, zeros, zeros};
  neighbours.window.back() = size;
  neighbours.before.back() = (size - 1) / 2;
  neighbours.after.back() = size / 2;
  const Value energy = reduce_window(neighbours, wide * wide) * (alpha / static_cast<double>(size)) + bias;
  // Nearly every model has this exponent, for which two roots are much quicker than a power.
  const Value root = sqrt(energy);
  return channels_first(cast(beta == 0.75 ? wide / (root * sqrt(root)) : wide * pow(energy, -beta), x.dtype()));
}

Value batch_norm(BatchNorm settings, Value x, Value scale, Value bias, Value mean, Value variance) {
  return add_node(settings, {x, scale, bias, mean, variance});
}

Value layer_norm(LayerNorm settings, Value x, Value scale, Value bias) {
  settings.axis = normalise_axis(settings.axis, x.rank());
  return add_node(settings, present({x, scale, bias}));
}

Value rms_norm(RmsNorm settings, Value x, Value scale) {
  settings.axis = normalise_axis(settings.axis, x.rank());
  return add_node(settings, present({x, scale}));
}

Value group_norm(GroupNorm settings, Value x, Value scale, Value bias) {
  return add_node(std::move(settings), present({x, scale, bias}));
}

Value local_response_norm(LocalResponseNorm settings, Value x) { return add_node(settings, {x}); }

Moments moments(Value x, const Axes& axes) {
  // On short rows, three divisions by the count would take much of the time.
  Shape reduced;
  for (const int64_t axis : axes) reduced.push_back(x.dim(axis));
  const Value share = from_contents(x.builder(), x.dtype(), {1.0 / loop::cast(x.dtype(), product(reduced))}, {});
  const auto mean_of = [&](Value terms) { return reduce_sum(terms, axes) * share; };

  // The corrected two-pass algorithm. Where the mean is large or the data is flat, even one rounding of the mean can be
  // many standard deviations, so the mean of the deviations is taken off too.
  const Value rough_mean = mean_of(x);
  const Value deviations = x - rough_mean;
  const Value correction = mean_of(deviations);
  const Value mean_square = mean_of(deviations * deviations);
  // Rounding can leave the variance of flat data just below 0, and both squares can overflow.
  const Value variance = select(equal(mean_square, scalar_like(x, std::numeric_limits<double>::infinity())),
                                mean_square, abs(mean_square - correction * correction));
  // An infinite mean has a correction of NaN.
  const Value mean = select(equal(correction, correction), rough_mean + correction, rough_mean);
  return {mean, deviations - correction, variance};
}

Value p_norm(Value x, double p, FunctionRef<Value(Value)> sum) {
  require_float(x, "the input");
  if (!(p > 0)) throw model_error("a norm cannot have the order {}", p);
  if (p == 1) return sum(abs(x));
  return p == 2 ? sqrt(sum(x * x)) : pow(sum(pow(abs(x), p)), 1 / p);
}

void add_norm_ops(OpTable& table) { add_ops<BatchNorm, LayerNorm, RmsNorm, GroupNorm, LocalResponseNorm>(table); }

}  // namespace ferrule::ops
