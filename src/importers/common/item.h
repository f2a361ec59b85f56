#pragma once

#include <optional>
#include <vector>

#include "graph/value.h"

namespace ferrule {

/// What is known of an item when compiling.
struct ItemType {
  DType dtype = DType::F32;
  /// One for each rank that its tensors may have, in ascending order; a size that is not known is undefined. Something
  /// that is known to be empty has none.
  std::vector<Shape> shapes;
  bool is_sequence = false;
  bool is_optional = false;
  std::optional<DType> key_dtype;  ///< Set for a map or a sequence of maps, whose values are scalars of `dtype`.

  bool is_container() const { return is_sequence || is_optional || key_dtype; }
  bool is_tensor() const { return !is_container() && shapes.size() == 1; }
  /// A tensor whose rank is decided at run time.
  bool has_open_rank() const { return !is_container() && shapes.size() > 1; }
};

/// What a name in a model's graph stands for. A default one is an absent input or output.
struct Item {
  /// The tensor, or else a handle (see ops/library.h) on a value of the type `held`.
  Value value;
  std::optional<ItemType> held;
  /// The tensors of a sequence whose length is known. It then has no handle, and costs nothing at run time.
  std::optional<Values> tensors;

  Item() = default;
  Item(Value tensor) : value(tensor) {}

  explicit operator bool() const { return value || held; }
  bool is_tensor() const { return value && !held; }
};

using Items = std::vector<Item>;

}  // namespace ferrule
