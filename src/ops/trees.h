#pragma once

#include "graph/builder.h"

namespace ferrule::ops {

/// Sends each row of x[rows, features] down decision trees, and combines the leaves that it reaches.
///
/// | Input                | Holds                                                               |
/// | -------------------- | ------------------------------------------------------------------- |
/// | roots[groups, trees] | The int32 node at which each tree starts.                           |
/// | splits[count, 4]     | For each split, the int32 fields of `Split`.                        |
/// | thresholds[count]    | A number goes left if it is at most this, and so never left of NaN. |
/// | leaves[count, width] | The values of each leaf.                                            |
///
/// The nodes are the leaves and then the splits. A split comes after its children, which it may share with others.
///
/// The result is [rows, groups * width]. Each group's leaves are combined in the order of its trees, and in the type
/// that x, the thresholds and the leaves all have: float32 or float64.
struct TreeEnsemble {
  static constexpr std::string_view name = "tree_ensemble";
  int64_t features = 1;                            ///< The splits read only this many columns of x.
  loop::Operation combine = loop::Operation::Add;  ///< Add, Min or Max.
  static constexpr auto fields =
      std::tuple{field("features", &TreeEnsemble::features), field("combine", &TreeEnsemble::combine)};

  struct Split {
    int32_t feature;
    int32_t sends_nan_right;
    int32_t left;
    int32_t right;
  };
  static constexpr int64_t split_fields = sizeof(Split) / sizeof(int32_t);

  TensorType infer(Inference& inference, const TensorType& x, const TensorType& roots, const TensorType& splits,
                   const TensorType& thresholds, const TensorType& leaves) const;
  void emit(ProcedureWriter& writer, const Stored& result, const Operand& x, const Operand& roots,
            const Operand& splits, const Operand& thresholds, const Operand& leaves) const;
};

Value tree_ensemble(TreeEnsemble settings, Value x, Value roots, Value splits, Value thresholds, Value leaves);

}  // namespace ferrule::ops
