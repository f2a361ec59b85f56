#include <fmt/format.h>

#include <algorithm>

#include "importers/common/common.h"
#include "importers/onnx/converter_table.h"
#include "importers/onnx/custom_operators.h"
#include "importers/onnx/model.h"

namespace ferrule::onnx {
namespace {

/// A later version may change what an operator means.
void check_opset(const std::string& domain, int64_t opset) {
  const std::optional<int64_t> newest = newest_opset(domain);
  if (!newest || opset <= *newest) return;
  throw unsupported_error("the model uses opset {} of {}, and the newest that Ferrule knows is {}", opset,
                          domain.empty() ? "ai.onnx" : domain, *newest)
      .with_help("export it for an older opset");
}

/// The weights of such a node are laid out for the vectors of the machine that saved the file, which does not say how.
void check_layout(const GraphNode& node) {
  if (node.domain != "com.microsoft.nchwc") return;
  throw unsupported_error("ONNX Runtime saved this model in its NCHWc layout, which is specific to one machine")
      .with_help("load the original model, or save it with a graph_optimization_level of ORT_ENABLE_EXTENDED or lower")
      .at(describe(node));
}

/// The extent of a graph once its functions are inlined.
struct Extent {
  int64_t nodes = 0;
  int depth = 0;

  void include(const Extent& inner) {
    nodes += inner.nodes;
    depth = std::max(depth, inner.depth + 1);
  }
};

class SupportCheck {
 public:
  SupportCheck(const Model& model, const ImportOptions& options) : model_(model), options_(options) {}

  Extent visit(const Graph& graph, const Opsets& opsets, int depth) {
    Extent extent{.nodes = std::ssize(graph.nodes)};
    for (const GraphNode& node : graph.nodes) {
      check_limits(extent, depth);
      for (const Graph* subgraph : subgraphs_in(node.attributes)) extent.include(visit(*subgraph, opsets, depth + 1));
      if (find_custom_operator(options_, node) != nullptr) continue;
      if (const Function* function = model_.function_for(node)) {
        extent.include(visit(*function, depth + 1));
      } else {
        check_operator(node, opset_of(node, opsets));
      }
    }
    check_limits(extent, depth);
    return extent;
  }

  void report() const {
    if (missing_.empty()) return;
    throw unsupported_operators(missing_).with_help(
        "`ferrule list ops` shows those that it does. To add one, compose it of others with `ferrule.register_op`, or "
        "fill in this script and pass it as the option kernels:\n\n" +
        kernel_skeleton(*first_missing_));
  }

 private:
  static void check_limits(const Extent& extent, int depth) {
    if (depth + extent.depth > max_nesting) {
      throw unsupported_error("subgraphs and functions are nested more than {} deep", max_nesting);
    }
    if (extent.nodes > max_nodes) {
      throw unsupported_error("with its functions inlined, the model is past the limit of {} nodes", max_nodes);
    }
  }

  Extent visit(const Function& function, int depth) {
    const auto [entry, is_new] = functions_.try_emplace(&function);
    if (is_new) {
      for (const Graph* fallback : subgraphs_in(function.defaults)) visit(*fallback, function.opsets, depth + 1);
      entry->second = visit(function.body, function.opsets, depth);
    }
    if (!entry->second) throw model_error("the function {} calls itself", function.name);
    return *entry->second;
  }

  void check_operator(const GraphNode& node, int64_t opset) {
    check_opset(node.domain, opset);
    check_layout(node);
    if (converters_.find(node.domain, node.op, opset) != nullptr) return;
    std::string op = qualified_op(node);
    if (const auto later = converters_.all().find({node.domain, node.op}); later != converters_.all().end()) {
      op += fmt::format(" in opset {} (it is supported from {})", opset, later->second.begin()->first);
    }
    if (missing_.empty()) first_missing_ = &node;
    missing_[op].push_back(label_of(node));
  }

  const Model& model_;
  const ConverterTable& converters_ = builtin_converters();
  const ImportOptions& options_;
  const GraphNode* first_missing_ = nullptr;
  std::map<const Function*, std::optional<Extent>> functions_;  ///< With no extent while it is being visited.
  std::map<std::string, std::vector<std::string>> missing_;     ///< The nodes of each operator.
};

}  // namespace

void check_support(const Model& model, const ImportOptions& options) {
  SupportCheck check(model, options);
  check.visit(model.graph, model.opsets, 0);
  check.report();
}

}  // namespace ferrule::onnx
