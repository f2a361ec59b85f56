#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "importers/common/item.h"
#include "importers/onnx/model.h"

namespace ferrule::onnx {

class GraphImporter;

/// One node of the file, as its converter sees it. Errors need not name the node: the importer adds that.
class NodeContext {
 public:
  NodeContext(GraphImporter& importer, const GraphNode& node, Attributes attributes, Items inputs, int64_t opset);

  GraphBuilder& graph() const;
  const ImportOptions& options() const;
  const GraphNode& source() const { return node_; }
  /// The version of the node's domain.
  int64_t opset() const { return opset_; }

  /// Absent ones before the last are counted.
  size_t input_count() const { return inputs_.size(); }
  /// Throws if it is absent or no tensor.
  Value input(size_t position) const;
  /// A false value if it is absent.
  Value optional_input(size_t position) const;
  /// All of them, which must be tensors and at least one.
  Values inputs() const;
  /// An input of any kind; a false one if it is absent.
  Item item(size_t position) const { return position < inputs_.size() ? inputs_[position] : Item(); }
  const Items& items() const { return inputs_; }

  size_t output_count() const { return node_.outputs.size(); }
  bool has_output(size_t position) const { return position < output_count() && !node_.outputs[position].empty(); }

  // Attributes. With no fallback, one that is missing is an error.
  const Attributes& attributes() const { return attributes_; }
  bool has(std::string_view name) const { return attributes_.contains(name); }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback ? 1 : 0) != 0; }
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  std::string text(std::string_view name, std::optional<std::string> fallback = {}) const;
  /// Text that must be one of `choices`, of which the first is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  /// An integer that stands for an element type.
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  Tensor tensor(std::string_view name) const;
  const ValueInfo& type(std::string_view name) const;
  const Graph& subgraph(std::string_view name) const;
  // A list that is missing is `fallback`.
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> fallback = {}) const;
  std::vector<float> reals(std::string_view name, std::vector<float> fallback = {}) const;
  std::vector<std::string> texts(std::string_view name, std::vector<std::string> fallback = {}) const;

  /// The elements of a value that decides a rank or which axes are used; `what` says so, as in "the axes". If they
  /// come from the model's inputs, the program is specialised on those. Any other number goes through `sizes`.
  Tensor known(Value value, std::string_view what) const;
  std::vector<int64_t> known_integers(Value value, std::string_view what) const;
  /// A size that decides a rank or a number of outputs, likewise.
  int64_t known_size(const Dim& size, std::string_view what) const;
  /// As `ops::read_sizes`. Only the number of elements has to be known.
  std::vector<Dim> sizes(Value value, loop::Interval bounds = {}) const;
  /// The same for a value with one element.
  Dim size(Value value, loop::Interval bounds = {}) const;
  /// Unlike `can_prove`, this knows that whatever is the size of a tensor has been checked.
  bool is_never_negative(const Dim& number) const;

  /// The outputs of an operator of the default domain, as this opset defines it, for other inputs and attributes.
  Items all_as(const std::string& op, int64_t opset, Items inputs, Attributes attributes) const;
  /// The first of them.
  Value as(const std::string& op, int64_t opset, const Values& inputs, Attributes attributes) const;

  /// Adds the nodes of a subgraph to the region being built, with `arguments` for its inputs, and returns its outputs.
  /// It sees the names that this node sees. It may be imported more than once.
  Items import_subgraph(const Graph& subgraph, Items arguments) const;

 private:
  template <typename T>
  const T* find(std::string_view name, std::string_view kind) const;

  GraphImporter& importer_;
  const GraphNode& node_;
  Attributes attributes_;
  Items inputs_;
  int64_t opset_;
};

}  // namespace ferrule::onnx
