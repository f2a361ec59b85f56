#pragma once

#include "graph/builder.h"

/// Random tensors. Each element is a hash of its position and of a number that is drawn each time the operator runs,
/// so the work fuses and is the same at every thread count.
namespace ferrule::ops {

/// Binds a symbol to a new number each time it runs. Having a symbol of its own, it is never folded or merged.
struct Draw {
  static constexpr std::string_view name = "draw";
  Dim symbol;
  /// Whether the numbers are the same each time that the model is loaded.
  bool is_repeatable = false;
  static constexpr auto fields =
      std::tuple{field("symbol", &Draw::symbol), field("is_repeatable", &Draw::is_repeatable)};

  std::vector<TensorType> infer(Inference& inference) const;
};

/// Evenly spread over [0, 1), in a float type.
Value random_uniform(GraphBuilder& graph, const TensorType& type, std::optional<int64_t> seed);
/// With mean 0 and variance 1, in a float type.
Value random_normal(GraphBuilder& graph, const TensorType& type, std::optional<int64_t> seed);

}  // namespace ferrule::ops
