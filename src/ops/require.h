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

/// What is left of nodes whose elements nothing reads: a condition as in Require, and inputs that are computed only
/// because that may fail. It has no result, and is never dropped.
struct Check {
  static constexpr std::string_view name = "check";
  Dim condition = true;
  std::string message;
  std::vector<Dim> values;
  static constexpr auto fields = std::tuple{field("condition", &Check::condition), field("message", &Check::message),
                                            field("values", &Check::values)};

  std::vector<TensorType> infer(Inference& inference, std::span<const TensorType> inputs) const;
};

/// Returns `x` if the condition is known to hold, and throws if it is known not to.
Value require(Value x, const Dim& condition, std::string message, std::vector<Dim> values = {});

/// Has the requirements of a node checked even if the node is dropped.
void keep_requirements(const Node& node);
/// Has `x` computed even if nothing reads it.
void keep(Value x);

}  // namespace ferrule::ops
