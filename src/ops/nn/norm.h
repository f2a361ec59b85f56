#pragma once

#include "graph/builder.h"

/// Normalisations. Narrow floats are worked on in float32, and a parameter may be of any float type.
namespace ferrule::ops {

/// (x - mean) / sqrt(variance + epsilon) * scale + bias, with all four given for each channel (axis 1).
struct BatchNorm {
  static constexpr std::string_view name = "batch_norm";
  double epsilon = 1e-5;
  static constexpr auto fields = std::tuple{field("epsilon", &BatchNorm::epsilon)};

  Value decompose(Value x, Value scale, Value bias, Value mean, Value variance) const;
};

/// Standardises over the axes from `axis` on. The scale and the bias broadcast against x.
struct LayerNorm {
  static constexpr std::string_view name = "layer_norm";
  int64_t axis = 0;
  double epsilon = 1e-5;
  static constexpr auto fields = std::tuple{field("axis", &LayerNorm::axis), field("epsilon", &LayerNorm::epsilon)};

  Value decompose(Value x, Value scale = {}, Value bias = {}) const;
};

/// x / sqrt(mean(x * x) + epsilon) * scale, over the axes from `axis` on.
struct RmsNorm {
  static constexpr std::string_view name = "rms_norm";
  int64_t axis = 0;
  double epsilon = 1e-5;
  static constexpr auto fields = std::tuple{field("axis", &RmsNorm::axis), field("epsilon", &RmsNorm::epsilon)};

  Value decompose(Value x, Value scale = {}) const;
};

/// Standardises each group of channels of each image. The scale and the bias are [channels].
/// With one group for each channel this is instance normalisation.
struct GroupNorm {
  static constexpr std::string_view name = "group_norm";
  Dim groups = int64_t{1};
  double epsilon = 1e-5;
  static constexpr auto fields = std::tuple{field("groups", &GroupNorm::groups), field("epsilon", &GroupNorm::epsilon)};

  Value decompose(Value x, Value scale = {}, Value bias = {}) const;
};

/// x / (bias + alpha * mean of the squares in `size` neighbouring channels) ^ beta
struct LocalResponseNorm {
  static constexpr std::string_view name = "local_response_norm";
  int64_t size = 1;
  double alpha = 1e-4;
  double beta = 0.75;
  double bias = 1;
  static constexpr auto fields =
      std::tuple{field("size", &LocalResponseNorm::size), field("alpha", &LocalResponseNorm::alpha),
                 field("beta", &LocalResponseNorm::beta), field("bias", &LocalResponseNorm::bias)};

  Value decompose(Value x) const;
};

// A negative axis counts from the end. A bias needs a scale.
Value batch_norm(BatchNorm settings, Value x, Value scale, Value bias, Value mean, Value variance);
Value layer_norm(LayerNorm settings, Value x, Value scale = {}, Value bias = {});
Value rms_norm(RmsNorm settings, Value x, Value scale = {});
Value group_norm(GroupNorm settings, Value x, Value scale = {}, Value bias = {});
Value local_response_norm(LocalResponseNorm settings, Value x);

/// The reduced axes stay with size 1.
struct Moments {
  Value mean;
  Value centred;
  Value variance;
};
Moments moments(Value x, const Axes& axes);

/// The p-th root of what `sum` makes of |x| ^ p.
Value p_norm(Value x, double p, FunctionRef<Value(Value)> sum);

}  // namespace ferrule::ops
