#pragma once

#include <ferrule/cpp_api.h>

#include <functional>
#include <map>
#include <string>

#include "network.h"

namespace ferrule::onednn {

/// Calls one of Ferrule's packed functions.
template <typename... Arguments>
api::Value ask(const std::string& function, const Arguments&... arguments) {
  return api::get_function(function)(arguments...);
}

/// Ends a conversion, with the reason that the model's report will give.
[[noreturn]] inline void refuse(const std::string& reason) { throw api::Error(FERRULE_UNSUPPORTED_ERROR, reason); }

class Node;
/// Adds the steps of a node to the network, and returns the node's result.
using Converter = std::function<Id(Network&, const Node&)>;

/// A group of Ferrule's on its way to a network.
class Conversion {
 public:
  Conversion(api::Value group, int threads) : group_(std::move(group)), threads_(threads) {}

  void convert(const api::Value& node, const Converter& converter);
  /// The function that Ferrule calls to run the group.
  api::Value build();

 private:
  Id tensor_for(const api::Value& value);

  api::Value group_;
  int threads_;
  Network network_;
  std::map<int64_t, Id> tensors_;  ///< By `graph.id`.
  bool has_empty_tensor_ = false;
};

/// A node whose operands are in the network, and are float32 and not empty, as its result is. A size that is still
/// symbolic reads as its typical value: such a network only shows that the node converts, and is never built.
class Node {
 public:
  Node(const api::Value& node, std::vector<Id> operands, Dims result_shape);

  template <typename Type>
  Type field(const std::string& name) const {
    return fields_.at(name).as<Type>();
  }
  int64_t size(const std::string& name) const;
  Dims sizes(const std::string& name) const;

  const std::vector<Id> inputs;
  const Dims shape;

 private:
  std::map<std::string, api::Value> fields_;
};

void add_converter(const std::string& op, Converter converter, const std::string& versions = "");

// One for each file of converters.
void add_elementwise_converters();
void add_norm_converters();
void add_window_converters();
void add_movement_converters();
void add_product_converters();

}  // namespace ferrule::onednn
