#pragma once

#include "graph/builder.h"

/// Activations of several steps. Narrow floats are worked on in float32.
namespace ferrule::ops {

/// x times the probability that a standard normal variable is below x.
struct Gelu {
  static constexpr std::string_view name = "gelu";
  bool approximate = false;  ///< With the usual tanh of a cubic in place of erf.
  static constexpr auto fields = std::tuple{field("approximate", &Gelu::approximate)};

  Value decompose(Value x) const;
};

/// clamp(slope * x + offset, 0, 1)
struct HardSigmoid {
  static constexpr std::string_view name = "hard_sigmoid";
  double slope = 1.0 / 6;
  double offset = 0.5;
  static constexpr auto fields = std::tuple{field("slope", &HardSigmoid::slope), field("offset", &HardSigmoid::offset)};

  Value decompose(Value x) const;
};

/// x * clamp(x / 6 + 1 / 2, 0, 1)
struct HardSwish {
  static constexpr std::string_view name = "hard_swish";
  static constexpr auto fields = std::tuple{};

  Value decompose(Value x) const;
};

/// x * sigmoid(slope * x)
struct Swish {
  static constexpr std::string_view name = "swish";
  double slope = 1;
  static constexpr auto fields = std::tuple{field("slope", &Swish::slope)};

  Value decompose(Value x) const;
};

/// x * tanh(log(1 + exp(x)))
struct Mish {
  static constexpr std::string_view name = "mish";
  static constexpr auto fields = std::tuple{};

  Value decompose(Value x) const;
};

Value gelu(Value x, bool approximate = false);
Value hard_sigmoid(Value x, double slope, double offset);
Value hard_swish(Value x);
Value swish(Value x, double slope = 1);
Value mish(Value x);

}  // namespace ferrule::ops
