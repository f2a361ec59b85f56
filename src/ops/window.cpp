#include "ops/window.h"

#include <algorithm>

#include "graph/define_op.h"
#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "ops/products.h"

namespace ferrule::ops {
namespace {

using loop::Expr;

void require_lengths(size_t axes, std::initializer_list<size_t> lengths) {
  for (const size_t length : lengths) {
    if (length != axes) throw model_error("a list of window settings has {} entries for {} axes", length, axes);
  }
}

void require_fit(Inference& inference, const WindowAxis& axis, const Expr& fits) {
  inference.require(fits, "a window that spans {} does not fit in an axis of size {}, padding included",
                    {axis.span(), axis.before + axis.input + axis.after});
}

Index with_second_last(Index list) {
  std::rotate(list.begin() + 1, list.begin() + 2, list.end());
  return list;
}

Index with_last_second(Index list) {
  std::rotate(list.begin() + 1, list.end() - 1, list.end());
  return list;
}

Convolve on_channels_last(const ConvolvePlanes& op, const TensorType& weights) {
  return {op.strides, op.dilations, op.before, op.after, *weights.dim(0).integer()};
}

}  // namespace

WindowAxis WindowAxis::identity(const Dim& size) {
  const Shape numbers = simplified({0, 1});
  return {.input = size, .taps = numbers[1], .before = numbers[0], .after = numbers[0]};
}

Dim WindowAxis::output() const { return loop::simplify(loop::floor_div(before + input + after - span(), stride) + 1); }

ReductionAxis WindowAxis::taps_inside(const Expr& position) const {
  ReductionAxis axis = ReductionAxis::over(taps);
  const Expr start = source(position, 0);
  if (before->bounds.max > 0) axis.begin = loop::simplify(loop::max(loop::ceil_div(-start, dilation), 0));
  if (after->bounds.max > 0) axis.end = loop::simplify(loop::min(loop::ceil_div(input - start, dilation), taps));
  return axis;
}

void WindowAxis::require_valid(Inference& inference) const {
  if (stride < 1 || dilation < 1 || stride > loop::max_size || dilation > loop::max_size) {
    throw model_error("a window cannot have stride {} and dilation {}: each must be from 1 to {}", stride, dilation,
                      loop::max_size);
  }
  inference.require(taps >= 1, "a window cannot have {} taps", {taps});
  require_fit(inference, *this, output() >= 0);
}

bool suits_planes(const WindowAxis& down, const WindowAxis& across) {
  constexpr int64_t most_stride = 4;
  constexpr int64_t least_columns = 8;
  const auto fits = [](const WindowAxis& axis, int64_t most_span) {
    return axis.stride <= most_stride && axis.taps.integer() && loop::simplify(axis.span() <= most_span).is(1);
  };
  return fits(down, 64) && fits(across, 256) && loop::estimate(across.output()) >= least_columns;
}

std::vector<WindowAxis> Convolve::windows(const TensorType& x, const TensorType& weights) const {
  std::vector<WindowAxis> axes;
  for (size_t i = 0; i < strides.size(); ++i) {
    axes.push_back({x.shape[i + 1], weights.shape[i + 2], strides[i], dilations[i], before[i], after[i]});
  }
  return axes;
}

TensorType Convolve::infer(Inference& inference, const TensorType& x, const TensorType& weights,
                           const std::optional<TensorType>& bias) const {
  if (x.rank() < 3) throw model_error("the input {} has no spatial axis", to_string(x));
  if (!is_float(x.dtype) && !is_integer(x.dtype)) throw model_error("it takes numbers, not {}", to_string(x));
  FactorTypes::parse(compute);
  if (groups < 1) throw model_error("there cannot be {} groups", groups);
  require_lengths(x.rank() - 2, {strides.size(), dilations.size(), before.size(), after.size()});
  inference.require_dtype(weights, x.dtype, "the weights");
  inference.require_rank(weights, x.rank(), "the weights");
  const Dim& features = weights.dim(0);
  inference.require_equal(x.dim(-1), loop::simplify(weights.dim(1) * groups), "channel count");
  inference.require(features % groups == 0, "{} features do not divide into {} groups", {features, groups});
  if (bias) {
    inference.require_dtype(*bias, x.dtype, "the bias");
    inference.require_rank(*bias, 1, "the bias");
    inference.require_equal(features, bias->dim(0), "feature count");
  }

  Shape shape{x.dim(0)};
  for (const WindowAxis& axis : windows(x, weights)) {
    axis.require_valid(inference);
    // Unlike a pool, a convolution gives nothing only for an empty input.
    require_fit(inference, axis, axis.before + axis.input + axis.after >= axis.span() || axis.input == 0);
    shape.push_back(axis.output());
  }
  shape.push_back(features);
  return {x.dtype, shape};
}

Formula Convolve::lower(const Index& at, const Operand& x, const Operand& weights,
                        const std::optional<Operand>& bias) const {
  const Expr& feature = at.back();
  const ReductionAxis channel = ReductionAxis::over(weights.dim(1));
  const Expr group = groups == 1 ? Expr(0) : loop::floor_div(feature, loop::floor_div(weights.dim(0), groups));

  std::vector<ReductionAxis> over;
  Index in_x{at.front()};
  Index in_weights{feature, channel.variable};
  Expr is_inside = true;
  for (const WindowAxis& axis : windows(x, weights)) {
    const Expr tap = over.emplace_back(ReductionAxis::over(axis.taps)).variable;
    const Expr source = axis.source(at[in_x.size()], tap);
    if (axis.is_padded()) is_inside = is_inside && source >= 0 && source < axis.input;
    in_x.push_back(source);
    in_weights.push_back(tap);
  }
  over.push_back(channel);
  in_x.push_back(group * weights.dim(1) + channel.variable);

  const DType wide = accumulator_for(x.dtype);
  // The padding is multiplied and not skipped, as in the fast kernels, so a weight that is not finite makes it NaN.
  const Expr element = loop::if_then_else(is_inside, loop::cast(wide, x(in_x)), loop::constant(wide, 0));
  Formula sum(loop::Operation::Add, std::move(over), element * loop::cast(wide, weights(in_weights)));
  if (bias) sum.initial = loop::cast(wide, (*bias)({feature}));
  return sum;
}

std::vector<WindowAxis> ConvolvePlanes::windows(const TensorType& x, const TensorType& weights) const {
  return on_channels_last(*this, weights).windows({x.dtype, with_second_last(x.shape)}, weights);
}

TensorType ConvolvePlanes::infer(Inference& inference, const TensorType& x, const TensorType& weights,
                                 const std::optional<TensorType>& bias) const {
  if (x.rank() < 3) throw model_error("the input {} has no spatial axis", to_string(x));
  inference.require_rank(weights, x.rank(), "the weights");
  if (!weights.dim(0).integer() || !weights.dim(1).is(1)) {
    throw model_error("the weights {} are not one window for each of a fixed number of channels", to_string(weights));
  }
  const TensorType y =
      on_channels_last(*this, weights).infer(inference, {x.dtype, with_second_last(x.shape)}, weights, bias);
  return {y.dtype, with_last_second(y.shape)};
}

Formula ConvolvePlanes::lower(const Index& at, const Operand& x, const Operand& weights,
                              const std::optional<Operand>& bias) const {
  const Operand pixels{{x.dtype, with_second_last(x.shape)}, [&](const Index& i) { return x(with_last_second(i)); }};
  return on_channels_last(*this, weights).lower(with_second_last(at), pixels, weights, bias);
}

ReduceWindow ReduceWindow::permuted(const Axes& order) const {
  const auto turned = [&](const auto& list) { return ops::permuted(list, order); };
  return {combine, turned(window), turned(strides), turned(dilations), turned(before), turned(after)};
}

std::vector<WindowAxis> ReduceWindow::windows(const TensorType& x) const {
  std::vector<WindowAxis> axes;
  for (size_t i = 0; i < window.size(); ++i) {
    axes.push_back({x.shape[i], loop::simplify(window[i]), strides[i], dilations[i], before[i], after[i]});
  }
  return axes;
}

TensorType ReduceWindow::infer(Inference& inference, const TensorType& x) const {
  loop::apply(combine, {identity_element(combine, x.dtype), loop::variable("x", x.dtype)});
  require_lengths(x.rank(), {window.size(), strides.size(), dilations.size(), before.size(), after.size()});
  Shape shape;
  for (const WindowAxis& axis : windows(x)) {
    axis.require_valid(inference);
    shape.push_back(axis.output());
  }
  return {x.dtype, shape};
}

Formula ReduceWindow::lower(const Index& at, const Operand& x) const {
  std::vector<ReductionAxis> over;
  Index source;
  for (const WindowAxis& axis : windows(x)) {
    const Expr& position = at[source.size()];
    const bool is_one_element = axis.taps.is(1) && !axis.is_padded();
    source.push_back(
        axis.source(position, is_one_element ? Expr(0) : over.emplace_back(axis.taps_inside(position)).variable));
  }
  return {combine, std::move(over), loop::cast(accumulator_for(x.dtype), x(source))};
}

Value convolve(Convolve settings, Value x, Value weights, Value bias) {
  return add_node(std::move(settings), bias ? Values{x, weights, bias} : Values{x, weights});
}

Value convolve_planes(ConvolvePlanes settings, Value x, Value weights, Value bias) {
  return add_node(std::move(settings), bias ? Values{x, weights, bias} : Values{x, weights});
}

Value reduce_window(ReduceWindow settings, Value x) { return add_node(std::move(settings), {x}); }

void add_window_ops(OpTable& table) { add_ops<Convolve, ConvolvePlanes, ReduceWindow>(table); }

}  // namespace ferrule::ops
