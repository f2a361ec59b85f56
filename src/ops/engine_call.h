#pragma once

#include "graph/builder.h"

namespace ferrule::ops {

/// Stands for a group of nodes that a backend runs. The packed function is passed the inputs, then the results for it
/// to fill, then the `integers`. Only offloading makes this operator, so it is in no table and its text does not parse.
struct EngineCall {
  static constexpr std::string_view name = "engine_call";
  std::string function;
  /// They include every symbol that `checks` have.
  std::vector<Dim> integers;
  std::vector<TensorType> results;
  static constexpr auto fields =
      std::tuple{field("function", &EngineCall::function), field("integers", &EngineCall::integers),
                 field("results", &EngineCall::results)};

  /// What the group's nodes require of the sizes, each with the node to blame.
  std::vector<std::pair<Requirement, Origin>> checks;
  // At the typical sizes.
  int64_t flops = 0;
  int64_t bytes = 0;
  Side side = Side::Host;  ///< Where the engine wants its inputs and results.

  std::vector<TensorType> infer(Inference& inference, std::span<const TensorType> inputs) const;
};

Values call_engine(GraphBuilder& graph, EngineCall call, Values inputs);

}  // namespace ferrule::ops
