#pragma once

#include <cudnn.h>

#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "common.h"

namespace stand_in {

using Dims = std::vector<int64_t>;
using Notes = std::vector<cudnnBackendNumericalNote_t>;

struct Descriptor;
/// What a cudnnBackendDescriptor_t points to.
using Held = std::shared_ptr<Descriptor>;

struct Engine {
  Held graph;
  Notes notes;
  cudnnBackendDescriptor_t real = nullptr;  ///< The real cuDNN's configuration, under the quirk "real-plans".
};

struct Descriptor {
  struct Attribute {
    cudnnBackendAttributeType_t type;
    int64_t count;
    std::vector<char> bytes;
    std::vector<Held> parts;
  };

  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, Attribute> attributes;
  bool is_final = false;
  bool is_warm = false;
  std::vector<Engine> engines;  ///< Those of a heuristic, or the one of a configuration or an engine.

  template <typename Item>
  std::vector<Item> list(cudnnBackendAttributeName_t name) const {
    const Attribute& attribute = attributes.at(name);
    require(attribute.bytes.size() == attribute.count * sizeof(Item), "an attribute has the wrong type");
    std::vector<Item> items(attribute.count);
    std::memcpy(items.data(), attribute.bytes.data(), attribute.bytes.size());
    return items;
  }
  template <typename Item>
  Item one(cudnnBackendAttributeName_t name) const {
    return list<Item>(name).at(0);
  }
  bool flag(cudnnBackendAttributeName_t name) const { return attributes.contains(name) && one<char>(name) != 0; }
  const Descriptor& part(cudnnBackendAttributeName_t name) const { return *attributes.at(name).parts.at(0); }
  const std::vector<Held>& operations() const { return attributes.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).parts; }
};

inline Type type_of(cudnnDataType_t type) {
  return type == CUDNN_DATA_HALF ? Type::Half : type == CUDNN_DATA_BFLOAT16 ? Type::BFloat : Type::Float;
}

std::vector<Engine> engines_for(const Held& graph, cudnnBackendHeurMode_t mode);
bool can_plan(const Engine& engine);

/// Checks the graph's tensors against a variant pack, and launches it.
void execute(const Engine& engine, const Descriptor& pack, CUstream stream);

}  // namespace stand_in
