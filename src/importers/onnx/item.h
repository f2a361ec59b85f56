#pragma once

#include <vector>

#include "graph/value.h"

namespace ferrule::onnx {

/// What a name in an ONNX graph stands for. A default one is an absent input or output.
struct Item {
  Value value;

  Item() = default;
  Item(Value tensor) : value(tensor) {}

  explicit operator bool() const { return static_cast<bool>(value); }
  bool is_tensor() const { return static_cast<bool>(value); }
};

using Items = std::vector<Item>;

}  // namespace ferrule::onnx
