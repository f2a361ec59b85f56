#pragma once

#include "ops/nn/sliding.h"

/// Convolutions of images, which are [batch, channels, space...]. The optional bias is [features].
namespace ferrule::ops {

/// The weights are [features, channels / groups, taps...].
struct Conv : Sliding {
  static constexpr std::string_view name = "conv";
  int64_t groups = 1;
  static constexpr auto fields = sliding_fields(field("groups", &Conv::groups));

  Value decompose(Value x, Value weights, Value bias = {}) const;
};

/// The adjoint of Conv: each input element adds a window to the result. The weights are
/// [channels, features / groups, taps...]. `before` and `after` are cut from the result, or extend it if negative.
struct ConvTranspose : Sliding {
  static constexpr std::string_view name = "conv_transpose";
  int64_t groups = 1;
  static constexpr auto fields = sliding_fields(field("groups", &ConvTranspose::groups));

  Value decompose(Value x, Value weights, Value bias = {}) const;
};

Value conv(Conv settings, Value x, Value weights, Value bias = {});
Value conv_transpose(ConvTranspose settings, Value x, Value weights, Value bias = {});

}  // namespace ferrule::ops
