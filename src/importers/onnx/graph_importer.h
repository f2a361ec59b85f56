#pragma once

#include <unordered_map>
#include <unordered_set>

#include "importers/onnx/converter_table.h"
#include "importers/onnx/fetching.h"
#include "importers/onnx/open_ranks.h"
#include "importers/onnx/specialisation.h"

namespace ferrule::onnx {

/// Walks the graphs of a model and hands each node to its converter. Functions are inlined.
class GraphImporter {
 public:
  GraphImporter(const Model& model, const ImportOptions& options, Specialisation& specialisation, GraphBuilder& graph);

  /// These return the graph's outputs. An initializer stands in for an argument that is absent.
  /// Only the nodes that `fetch` needs are sure to check their inputs; if it is empty, those that the outputs need.
  Items import_main_graph(Items arguments, std::span<const std::string> fetch);
  Items import_subgraph(const Graph& subgraph, Items arguments);

  GraphBuilder& graph() const { return graph_; }
  const ImportOptions& options() const { return options_; }
  Specialisation& specialisation() const { return specialisation_; }
  bool is_never_negative(const Dim& number) const;

 private:
  /// What the nodes of one graph can see.
  struct Scope {
    const Scope* outer = nullptr;
    const Opsets* opsets = nullptr;
    const Attributes* call_attributes = nullptr;  ///< Null outside functions.
    bool is_main = false;
    const Graph* graph = nullptr;
    std::span<const std::string> wanted;  ///< The names whose values are asked for.
    const Names* needed = nullptr;        ///< Those, and the names that they depend on.
    std::unordered_map<std::string_view, Item> items;
    /// The sizes of tensors so far whose bounds alone would allow a negative number.
    std::unordered_set<Dim, loop::ExprHash, loop::ExprSame> checked_sizes;
  };

  Items import_graph(const Graph& graph, Items arguments, Scope scope);
  /// Imports the nodes from `first` on, and returns the graph's outputs.
  Items import_nodes(const Graph& graph, size_t first);
  Items import_nodes_for_each_rank(const Graph& graph, size_t first, const std::string& name);
  void keep_checks(std::span<const GraphNode> nodes, const Items& results, int first_id) const;
  void import_node(const GraphNode& node);
  Items convert(const GraphNode& node);
  Attributes attributes_of(const GraphNode& node) const;
  void define(const std::string& name, Item item);
  bool is_repeated_constant(const std::string& name, const Item& item) const;
  const Item* find(const std::string& name) const;
  Item look_up(const std::string& name) const;

  const Model& model_;
  const ImportOptions& options_;
  Specialisation& specialisation_;
  GraphBuilder& graph_;
  Scope* scope_ = nullptr;
  int depth_ = 0;
  int next_id_ = 0;        ///< More than the id of any value that has a name so far.
  bool is_needed_ = true;  ///< Whether the node being imported leads to a value that is asked for.
  int rank_cases_ = 0;
  Decisions decisions_;
  std::unordered_map<const Graph*, int> import_counts_;
  std::unordered_map<const GraphNode*, int> sources_;
};

}  // namespace ferrule::onnx
