#pragma once

#include <optional>

#include "ops/nn/attention.h"

namespace ferrule::ops {

/// An attention as exporters write it out: matmul(softmax(capped(matmul(q, k') * scale) + bias), v).
struct WrittenOutAttention {
  /// Something that is added to the scores or, with a condition, put in place of those where that is `hides_if`.
  struct Mask {
    Value term;
    Value condition;
    bool hides_if = false;
    double fill = 0;  ///< With a condition, the term's one element.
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
  /// A number that is put in place of scores counts as a mask if it is below `highest_fill`.
  static std::optional<WrittenOutAttention> until(const Node& mix, FunctionRef<bool(Value)> is_private,
                                                  double highest_fill = hiding_bias);
};

}  // namespace ferrule::ops
