#pragma once

#include <optional>

#include "graph/builder.h"

namespace ferrule::ops {

/// An attention as exporters write it out: matmul(softmax(capped(matmul(q, k') * scale) + bias), v).
struct WrittenOutAttention {
  /// Something that is added to the scores or, with a condition, put in place of those where that is `hides_if`.
  struct Mask {
    Value term;
    Value condition;
    bool hides_if = false;
  };

  /// Those that it stands for, in the order they run.
  std::vector<const Node*> nodes;
  Value queries;
  Value keys;
  Value values;
  std::vector<Mask> masks;  ///< In the order they apply.
  /// Those of the first product, and what the masks broadcast them to.
  Shape scores_shape;
  Shape weights_shape;
  double scale = 1;
  double cap = 0;
  bool has_transposed_keys = false;
  /// PyTorch gives zeros to a query whose bias is -infinity throughout.
  bool zeroes_blind_queries = false;
  /// Whether casts round the scores or the weights on the way.
  bool rounds = false;

  /// Walks back from the second product. `is_private` says whether a value has one reader, which may absorb it.
  static std::optional<WrittenOutAttention> until(const Node& mix, FunctionRef<bool(Value)> is_private);
};

}  // namespace ferrule::ops
