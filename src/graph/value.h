#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "graph/type.h"

namespace ferrule {

class GraphBuilder;
struct Node;

struct ValueData {
  TensorType type;
  int id = 0;  ///< Counts from 0 within a program.
  std::string name;
  const Node* producer = nullptr;
  Tensor constant;
  std::optional<std::vector<Dim>> contents;
  int uses = 0;
  GraphBuilder* builder = nullptr;  ///< Null once the program is finished.
};

/// A handle to one tensor of a program, valid while the program is. A default one stands for an absent input.
class Value {
 public:
  Value() = default;
  explicit Value(ValueData* data) : data_(data) {}

  explicit operator bool() const { return data_ != nullptr; }
  bool operator==(const Value&) const = default;

  const TensorType& type() const { return data().type; }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return type().rank(); }
  /// A negative axis counts from the end.
  const Dim& dim(int64_t axis) const { return type().dim(axis); }

  int id() const { return data().id; }
  /// Its name in the user's model, or empty.
  const std::string& name() const { return data().name; }
  /// Null for an input of the program or of a region.
  const Node* producer() const { return data().producer; }
  /// How many node inputs and region results read it. During a rewrite this is an estimate.
  int uses() const { return data().uses; }

  /// The elements, if they are known already; otherwise a false tensor.
  const Tensor& constant() const { return data().constant; }
  /// The elements of a small tensor as expressions of the symbols, in row-major order, if they are known that far.
  /// This is how a shape survives the Shape, Gather, Concat chains that exporters write.
  const std::optional<std::vector<Dim>>& contents() const { return data().contents; }

  /// Where to add nodes that read this value. Throws if its program is finished.
  GraphBuilder& builder() const;

 private:
  friend class GraphBuilder;
  /// Throws for an absent value.
  ValueData& data() const;

  ValueData* data_ = nullptr;
};

using Values = std::vector<Value>;

}  // namespace ferrule
