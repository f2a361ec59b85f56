#pragma once

#include "ops/nn/sliding.h"

/// Pooling over the spatial axes of images, which are [batch, channels, space...].
namespace ferrule::ops {

struct Pooling : Sliding {
  Axes window;
  /// Keeps a last window that overhangs the padding, unless it would start after the input.
  bool ceil_mode = false;

  /// With `after` extended as `ceil_mode` asks.
  std::vector<WindowAxis> windows(Value x) const;
};

/// The padding to add to an input that is too small for one window by less than a stride, so that it gets one. Paddle
/// and ONNX Runtime both give it one, since they count windows with a division that rounds toward zero.
Dim overhang(const WindowAxis& axis);

constexpr auto pooling_fields(auto... own) {
  return sliding_fields(field("window", &Pooling::window), field("ceil_mode", &Pooling::ceil_mode), own...);
}

/// Padding never wins.
struct MaxPool : Pooling {
  static constexpr std::string_view name = "max_pool";
  static constexpr auto fields = pooling_fields();

  Value decompose(Value x) const;
};

/// Where each window's first largest element lies, as a row-major position within its channel.
struct ArgMaxPool : Pooling {
  static constexpr std::string_view name = "arg_max_pool";
  static constexpr auto fields = pooling_fields();

  Value decompose(Value x) const;
};

struct AveragePool : Pooling {
  static constexpr std::string_view name = "average_pool";
  /// Whether padding counts as zeros. What `ceil_mode` adds never counts.
  bool count_padding = false;
  static constexpr auto fields = pooling_fields(field("count_padding", &AveragePool::count_padding));

  Value decompose(Value x) const;
};

/// The p-norm of each window.
struct LpPool : Pooling {
  static constexpr std::string_view name = "lp_pool";
  double p = 2;
  static constexpr auto fields = pooling_fields(field("p", &LpPool::p));

  Value decompose(Value x) const;
};

Value max_pool(Pooling settings, Value x);
Value arg_max_pool(Pooling settings, Value x);
Value average_pool(AveragePool settings, Value x);
Value lp_pool(LpPool settings, Value x);

}  // namespace ferrule::ops
