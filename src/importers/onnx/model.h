#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "importers/import.h"

/// An ONNX file as plain data, and how it is read. The default domain is always spelled "".
namespace ferrule::onnx {

struct Graph;

/// A name with its declared type, if it has one. Only the types of a model's inputs can be trusted.
struct ValueInfo : DeclaredPort {
  bool has_type = false;
  std::string unsupported_type;  ///< "a sparse tensor", say, for a type that a DeclaredPort cannot describe.
};

/// Inside a function: the attribute of this name on the node that calls it.
struct AttributeReference {
  std::string name;
};

using AttributeValue =
    std::variant<std::monostate, int64_t, float, std::string, Tensor, std::vector<int64_t>, std::vector<float>,
                 std::vector<std::string>, std::shared_ptr<const Graph>, ValueInfo, AttributeReference>;
using Attributes = std::map<std::string, AttributeValue, std::less<>>;

struct GraphNode {
  std::string name;
  std::string domain;
  std::string op;
  std::string overload;
  std::vector<std::string> inputs;  ///< An empty name stands for an absent one, among the outputs too.
  std::vector<std::string> outputs;
  Attributes attributes;
};

struct Graph {
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::map<std::string, Tensor> initializers;
  std::vector<GraphNode> nodes;  ///< Each comes after those whose outputs it reads.
  /// The names that it, or a graph inside it, reads from the graphs around it.
  std::vector<std::string> captures;
};

/// The version of each domain.
using Opsets = std::map<std::string, int64_t>;

struct Function {
  std::string domain;
  std::string name;
  std::string overload;
  Opsets opsets;
  Attributes defaults;
  Graph body;
};

struct Model {
  Opsets opsets;
  Graph graph;
  /// By domain, name and overload.
  std::map<std::tuple<std::string, std::string, std::string>, Function> functions;
  std::vector<std::pair<std::string, std::string>> metadata;

  /// Null unless the node calls one of the model's own functions.
  const Function* function_for(const GraphNode& node) const;
};

/// The node's own name or, as many have none, that of its first output.
const std::string& label_of(const GraphNode& node);
/// `Conv "stem/conv"`, for messages.
std::string describe(const GraphNode& node);
/// "com.microsoft.Gelu", or just "Conv" in the default domain.
std::string qualified_op(const GraphNode& node);
std::vector<const Graph*> subgraphs_in(const Attributes& attributes);

/// The element type that has this number in TensorProto.DataType. Throws if Ferrule has none.
DType element_type(int64_t code);

/// The reverse.
int64_t element_code(DType dtype);

/// The last version of a domain that Ferrule knows. Nothing for a domain whose operators do not change in meaning.
inline std::optional<int64_t> newest_opset(std::string_view domain) {
  if (domain.empty()) return 29;
  if (domain == "ai.onnx.ml") return 5;
  return std::nullopt;
}

/// A domain that the file does not import is at its newest version, as in ONNX Runtime.
inline int64_t opset_of(const GraphNode& node, const Opsets& opsets) {
  const auto found = opsets.find(node.domain);
  return found == opsets.end() ? newest_opset(node.domain).value_or(1) : found->second;
}

/// Throws a model error that says what is wrong with the file.
Model read_model(const ModelSource& source);

/// A ValueInfoProto.
ValueInfo read_value_info(std::string_view message);

/// Puts each node after those whose outputs it reads, moving as few as it can, and fills in `captures`. The graph's
/// subgraphs must be in order already. A cycle is an error, and so is a name that is defined twice.
void order_nodes(Graph& graph);

}  // namespace ferrule::onnx
