#pragma once

#include "graph/builder.h"

namespace ferrule::ops {

/// exp(x) / sum(exp(x)) along one axis. A row of nothing but -infinity gives NaN.
struct Softmax {
  static constexpr std::string_view name = "softmax";
  int64_t axis = 0;
  static constexpr auto fields = std::tuple{field("axis", &Softmax::axis)};

  Value decompose(Value x) const;
};

struct LogSoftmax {
  static constexpr std::string_view name = "log_softmax";
  int64_t axis = 0;
  static constexpr auto fields = std::tuple{field("axis", &LogSoftmax::axis)};

  Value decompose(Value x) const;
};

// A negative axis counts from the end.
Value softmax(Value x, int64_t axis);
Value log_softmax(Value x, int64_t axis);
/// 1 at the first largest element along the axis, and 0 elsewhere.
Value hardmax(Value x, int64_t axis);

}  // namespace ferrule::ops
