#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/function_ref.h"
#include "graph/op.h"

namespace ferrule {

/// A node of the user's file.
struct SourceNode {
  std::string name;
  std::string op;
};

/// The source nodes that a node came from, as positions in ProgramInfo::sources. The first is blamed for errors.
using Origin = std::vector<int>;

/// What passes carry along unchanged.
struct ProgramInfo {
  std::vector<SourceNode> sources;
  std::vector<std::pair<std::string, std::string>> metadata;

  /// `Conv "stem/conv"`, for messages. Empty if the origin is.
  std::string describe(const Origin& origin) const;
};

/// Nodes in the order they run. Those of a nested region may read any value defined before it in the regions around.
struct Region {
  Values arguments;
  std::vector<std::unique_ptr<Node>> nodes;
  Values results;
  std::vector<std::unique_ptr<ValueData>> argument_storage;
};

struct Node {
  Op op;
  Values inputs;
  Values outputs;
  std::vector<Region> regions;
  Origin origin;
  std::vector<Requirement> requirements;
  /// A symbol gets its value from a node that lists it here, or else from the first argument of a region (the
  /// program's inputs, for one) that has it as a whole dimension.
  std::vector<Dim> bound_symbols;
  std::vector<ValueData> output_storage;

  Value output() const { return outputs.front(); }
};

/// The operator that made `value`, if it is a `Definition`.
template <typename Definition>
const Definition* made_by(Value value) {
  return value.producer() != nullptr ? value.producer()->op.as<Definition>() : nullptr;
}

/// A finished model: immutable, cheap to copy and safe to share between threads. GraphBuilder makes one.
class Program {
 public:
  const Region& body() const { return *body_; }
  const Values& inputs() const { return body_->arguments; }
  const Values& outputs() const { return body_->results; }
  /// One for each output. An output may be known by another name inside the program.
  const std::vector<std::string>& output_names() const { return output_names_; }
  const ProgramInfo& info() const { return *info_; }
  /// More than any value's id.
  int value_count() const { return value_count_; }

 private:
  friend class GraphBuilder;

  std::shared_ptr<const Region> body_;
  std::vector<std::string> output_names_;
  std::shared_ptr<const ProgramInfo> info_;
  int value_count_ = 0;
};

/// Every node in order, each before those of its regions.
void for_each_node(const Region& region, FunctionRef<void(const Node&)> visitor);
bool has_node(const Region& region, FunctionRef<bool(const Node&)> is_wanted);

/// Every expression that the node's own code may evaluate: its fields, requirements and operand sizes.
void for_each_dim(const Node& node, FunctionRef<void(const Dim&)> visitor);

/// Erases the nodes that the results need neither for a value nor for a symbol. A node that gives neither is there to
/// check something, and stays.
void erase_dead_nodes(Region& body, int value_count);

}  // namespace ferrule
