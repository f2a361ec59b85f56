#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "graph/value.h"

namespace ferrule {

struct Region;

/// What a node needs of the sizes and the compiler could not settle. It is checked before the node runs.
struct Requirement {
  loop::Expr condition;
  std::string message;  ///< Each "{}" stands for the next value.
  std::vector<Dim> values;
};

/// What a shape rule may ask about its node, and what it has to say besides the result types.
struct Inference {
  std::span<const Value> inputs;
  const std::vector<Region>& regions;

  std::vector<Requirement> requirements;
  std::vector<Dim> bound_symbols;            ///< Symbols that get their values when the node has run.
  Tensor constant;                           ///< The result, if the rule knows it.
  std::optional<std::vector<Dim>> contents;  ///< Likewise; for a primitive with a formula this is worked out unasked.

  /// Throws if the condition is known to be false; leaves it for run time if it is not known to be true.
  void require(const loop::Expr& condition, std::string message, std::vector<Dim> values = {});
  /// Returns the simpler of the two.
  Dim require_equal(const Dim& a, const Dim& b, std::string_view what);
  void require_dtype(const TensorType& type, DType expected, std::string_view what) const;
  void require_rank(const TensorType& type, int64_t expected, std::string_view what) const;
};

}  // namespace ferrule
