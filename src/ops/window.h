#pragma once

#include "graph/builder.h"

/// Operators that slide a window over a tensor. Padding is never read: it adds nothing to a sum and never wins a max.
namespace ferrule::ops {

/// How a window moves along one axis.
struct WindowAxis {
  Dim input;
  Dim taps;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim before;
  Dim after;

  /// The window that leaves an axis as it is.
  static WindowAxis identity(const Dim& size);
  bool is_identity() const { return taps.is(1) && stride == 1 && !is_padded(); }

  Dim span() const { return (taps - 1) * dilation + 1; }
  /// The number of places where the window fits in the padded input.
  Dim output() const;
  /// The input position under one tap of the window at `position`.
  loop::Expr source(const loop::Expr& position, const loop::Expr& tap) const {
    return position * stride + tap * dilation - before;
  }
  /// The taps of the window at `position` that fall on the input.
  ReductionAxis taps_inside(const loop::Expr& position) const;
  bool is_padded() const { return !before.is(0) || !after.is(0); }
  void require_valid(Inference& inference) const;
};

/// Whether windows down and across a plane are best taken in vectors along its rows: they are of a modest, fixed size,
/// and the rows are long enough.
bool suits_planes(const WindowAxis& down, const WindowAxis& across);

/// Convolution with channels last: x is [batch, space..., channels], the weights are
/// [features, channels / groups, taps...], and the optional bias is [features]. The lists cover the spatial axes.
struct Convolve {
  static constexpr std::string_view name = "convolve";
  Axes strides;
  Axes dilations;
  Shape before;
  Shape after;
  int64_t groups = 1;
  std::string compute;  ///< See `FactorTypes`.
  static constexpr auto fields =
      std::tuple{field("strides", &Convolve::strides), field("dilations", &Convolve::dilations),
                 field("before", &Convolve::before),   field("after", &Convolve::after),
                 field("groups", &Convolve::groups),   field("compute", &Convolve::compute)};

  std::vector<WindowAxis> windows(const TensorType& x, const TensorType& weights) const;
  TensorType infer(Inference& inference, const TensorType& x, const TensorType& weights,
                   const std::optional<TensorType>& bias = {}) const;
  Formula lower(const Index& at, const Operand& x, const Operand& weights,
                const std::optional<Operand>& bias = {}) const;
};

/// A depthwise convolution with channels first: x is [batch, channels, space...], and the rest is as for Convolve.
struct ConvolvePlanes {
  static constexpr std::string_view name = "convolve_planes";
  Axes strides;
  Axes dilations;
  Shape before;
  Shape after;
  static constexpr auto fields =
      std::tuple{field("strides", &ConvolvePlanes::strides), field("dilations", &ConvolvePlanes::dilations),
                 field("before", &ConvolvePlanes::before), field("after", &ConvolvePlanes::after)};

  std::vector<WindowAxis> windows(const TensorType& x, const TensorType& weights) const;
  TensorType infer(Inference& inference, const TensorType& x, const TensorType& weights,
                   const std::optional<TensorType>& bias = {}) const;
  Formula lower(const Index& at, const Operand& x, const Operand& weights,
                const std::optional<Operand>& bias = {}) const;
};

/// Pooling. The lists cover every axis, so it has no layout of its own: a window of 1 leaves an axis alone.
struct ReduceWindow {
  static constexpr std::string_view name = "reduce_window";
  loop::Operation combine = loop::Operation::Max;
  Axes window;
  Axes strides;
  Axes dilations;
  Shape before;
  Shape after;
  static constexpr auto fields =
      std::tuple{field("combine", &ReduceWindow::combine), field("window", &ReduceWindow::window),
                 field("strides", &ReduceWindow::strides), field("dilations", &ReduceWindow::dilations),
                 field("before", &ReduceWindow::before),   field("after", &ReduceWindow::after)};

  /// The same pool for an input whose axes are transposed.
  ReduceWindow permuted(const Axes& order) const;
  std::vector<WindowAxis> windows(const TensorType& x) const;
  TensorType infer(Inference& inference, const TensorType& x) const;
  Formula lower(const Index& at, const Operand& x) const;
};

Value convolve(Convolve settings, Value x, Value weights, Value bias = {});
Value convolve_planes(ConvolvePlanes settings, Value x, Value weights, Value bias = {});
Value reduce_window(ReduceWindow settings, Value x);

}  // namespace ferrule::ops
