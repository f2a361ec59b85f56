#pragma once

#include "host.h"
#include "layer.h"

namespace ferrule::cudnn {

/// A value of the group.
struct Tensor {
  int64_t id = -1;  ///< Its `graph.id`, or -1 if there is none.
  Dims shape;
  api::Value constant;  ///< Its elements, if they are known.
  /// For a constant: whether its second axis is to come last on the GPU.
  bool moves_channels_last = false;
};

struct Step {
  Layer layer;
  ByRole<Tensor> tensors;
};

/// What the converters write and the engine is built from.
struct Network {
  api::Value group;
  std::vector<Step> steps;
};

/// One of Ferrule's layers. A size that is still symbolic reads as its typical value: such a network only shows that
/// the node converts, and is never built.
class Node {
 public:
  explicit Node(const api::Value& node);

  template <typename Type>
  Type field(const std::string& name) const {
    return fields_.at(name).as<Type>();
  }
  /// Refuses sizes that are symbolic.
  Dims fixed_sizes(const std::string& name) const;

  std::vector<Tensor> inputs;
  Tensor result;

 private:
  std::map<std::string, api::Value> fields_;
};

Step convert_matmul(const Node& node);
Step convert_conv(const Node& node);
Step convert_attention(const Node& node, int64_t most_features);

}  // namespace ferrule::cudnn
