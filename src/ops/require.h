#pragma once

#include "graph/builder.h"

namespace ferrule::ops {

/// Its input, once a condition on the sizes has been checked. For rules that no other operator's shape rule covers.
struct Require {
  static constexpr std::string_view name = "require";
  Dim condition;
  std::string message;  ///< Each "{}" stands for the next value.
  std::vector<Dim> values;
  static constexpr auto fields = std::tuple{field("condition", &Require::condition),
                                            field("message", &Require::message), field("values", &Require::values)};

  TensorType infer(Inference& inference, const TensorType& x) const;
  Formula lower(const Index& at, const Operand& x) const;
};

/// Returns `x` if the condition is known to hold, and throws if it is known not to.
Value require(Value x, const Dim& condition, std::string message, std::vector<Dim> values = {});

}  // namespace ferrule::ops
