#pragma once

#include <optional>
#include <vector>

#include "schedule/kernel/kernel_writer.h"

/// The trees of `ops::TreeEnsemble` as the kernel sees them.
///
/// It compares keys and not floats. A key is an unsigned integer that sorts as its number does. NaN has the lowest key
/// in one copy of a row and the highest in another, so a split settles where NaN goes by the column that it reads.
namespace ferrule::cpu {

/// Where the keys of one row lie: a zero, and then the copies.
struct KeyColumns {
  std::vector<int32_t> features;  ///< Those of each copy, in ascending order.
  std::vector<bool> copies;       ///< For each, whether NaN has the highest key.

  int64_t count() const { return 1 + std::ssize(features) * std::ssize(copies); }
};

struct Forest {
  /// A row goes right if its key in `column` is above `threshold`.
  struct Split {
    uint64_t threshold;
    int32_t column;
    int32_t left;
    int32_t right;
  };

  /// Nothing unless the node's tables are constants, with every index in its range.
  static std::optional<Forest> of(const Node& node);

  loop::Operation combine;
  KeyColumns columns;
  int64_t groups;
  std::vector<int32_t> roots;  ///< Group by group.
  std::vector<Split> splits;
  Tensor leaves;

  DType dtype() const { return leaves.dtype(); }
  DType key_dtype() const { return dtype() == DType::F32 ? DType::U32 : DType::U64; }
  int64_t trees_per_group() const { return std::ssize(roots) / groups; }
  int64_t leaf_count() const { return leaves.shape()[0]; }
  int64_t node_count() const { return leaf_count() + std::ssize(splits); }
  /// The number of values in a leaf.
  int64_t width() const { return leaves.shape()[1]; }
  bool is_leaf(int32_t node) const { return node < leaf_count(); }
  const Split& split(int32_t node) const { return splits[node - leaf_count()]; }
};

/// Consecutive rows of the input, and their keys, one row after the other.
struct RowBlock {
  loop::Expr first;
  loop::Expr count;
  loop::Buffer keys;
};

/// Fills in the keys of a block.
void write_keys(KernelWriter& kernel, const Forest& forest, const RowBlock& rows);

/// Makes a weight of `elements`, which have the layout of `dtype` or of several of those.
template <typename T>
loop::Buffer table_of(KernelWriter& kernel, DType dtype, const std::vector<T>& elements) {
  const auto size = static_cast<int64_t>(elements.size() * sizeof(T) / bytes_of(dtype));
  const Tensor table =
      size == 0 ? Tensor::allocate(dtype, {0}) : Tensor(dtype, {size}, elements.data(), nullptr).copy();
  return {kernel.weight({table}), dtype};
}

}  // namespace ferrule::cpu
