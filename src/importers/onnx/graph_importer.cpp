#include "importers/onnx/graph_importer.h"

#include <algorithm>

#include "base/temporarily.h"
#include "graph/define_op.h"
#include "importers/common/common.h"
#include "importers/common/regions.h"
#include "importers/onnx/custom_operators.h"
#include "importers/onnx/model.h"
#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "ops/sources.h"

namespace ferrule::onnx {
namespace {

// Branches on ranks, and loops inside loops whose values change size, multiply the work of importing.
constexpr int max_rank_cases = 256;
constexpr int max_imports_of_a_subgraph = 10'000;
// Counted as a tree. Far more than the sizes in a real model come to.
constexpr uint32_t max_size_weight = 4096;

/// A size may double in length with each node, as along a chain of slices, and all reasoning about it slows to match.
/// One that has grown too long is computed at run time and goes on as a symbol.
Value with_short_sizes(Value x) {
  Shape shape = x.shape();
  for (Dim& size : shape) {
    if (size->weight <= max_size_weight) continue;
    const Dim symbol =
        x.builder().new_symbol("size", {0, std::min(size->bounds.max, loop::max_size)}, loop::estimate(size));
    x.builder().add(Op::of(ops::ReadSizes{{symbol}}), {ops::size_value(x.builder(), size)});
    size = symbol;
  }
  return same(shape, x.shape()) ? x : ops::reshape(x, std::move(shape));
}

void append_values(Values& values, const Item& item) {
  values.push_back(item.value);
  if (item.tensors) values.insert(values.end(), item.tensors->begin(), item.tensors->end());
}

}  // namespace

GraphImporter::GraphImporter(const Model& model, const ImportOptions& options, Specialisation& specialisation,
                             GraphBuilder& graph)
    : model_(model), options_(options), specialisation_(specialisation), graph_(graph) {}

Items GraphImporter::import_main_graph(Items arguments, std::span<const std::string> fetch) {
  return import_graph(model_.graph, std::move(arguments), {.opsets = &model_.opsets, .is_main = true, .wanted = fetch});
}

Items GraphImporter::import_subgraph(const Graph& subgraph, Items arguments) {
  if (++import_counts_[&subgraph] > max_imports_of_a_subgraph) {
    throw unsupported_error("its subgraph would have to be imported more than {} times", max_imports_of_a_subgraph);
  }
  const auto required = std::ranges::count(subgraph.inputs, false, &ValueInfo::has_default);
  if (std::ssize(arguments) < required) {
    throw model_error("its subgraph has {} inputs, and must have {}", required, arguments.size());
  }
  return import_graph(subgraph, std::move(arguments),
                      {.outer = scope_, .opsets = scope_->opsets, .call_attributes = scope_->call_attributes});
}

Items GraphImporter::import_graph(const Graph& graph, Items arguments, Scope scope) {
  if (depth_ > max_nesting) throw unsupported_error("graphs are nested more than {} deep", max_nesting);
  if (arguments.size() > graph.inputs.size()) {
    throw model_error("it passes {} values to a graph with {} inputs", arguments.size(), graph.inputs.size());
  }
  const Temporarily in_scope(scope_, &scope);
  const Temporarily deeper(depth_, depth_ + 1);
  const Origin origin = graph_.origin();

  std::vector<std::string> outputs;
  for (const ValueInfo& output : graph.outputs) outputs.push_back(output.name);
  if (scope.wanted.empty()) scope.wanted = outputs;
  const Names needed = is_needed_ ? needed_for(graph, scope.wanted) : Names();
  scope.needed = &needed;
  scope.graph = &graph;

  arguments.resize(graph.inputs.size());
  for (size_t i = 0; i < arguments.size(); ++i) define(graph.inputs[i].name, arguments[i]);
  for (const auto& [name, tensor] : graph.initializers) {
    if (!scope.items[name]) define(name, ops::constant(graph_, tensor));
  }
  Items results = import_nodes(graph, 0);
  graph_.set_origin(origin);
  return results;
}

Items GraphImporter::import_nodes(const Graph& graph, size_t first) {
  const int first_id = next_id_;
  const auto finish = [&](size_t end, Items results) {
    keep_checks(std::span(graph.nodes).subspan(first, end - first), results, first_id);
    return results;
  };
  for (size_t i = first; i < graph.nodes.size(); ++i) {
    for (const std::string& name : graph.nodes[i].inputs) {
      const Item* input = find(name);
      if (input == nullptr || !input->held || !input->held->has_open_rank()) continue;
      const Value tensor = decided_tensor(*input, decisions_);
      if (!tensor) return finish(i, import_nodes_for_each_rank(graph, i, name));
      define(name, tensor);
    }
    import_node(graph.nodes[i]);
  }
  Items results;
  for (const ValueInfo& output : graph.outputs) results.push_back(look_up(output.name));
  return finish(graph.nodes.size(), std::move(results));
}

/// Converters see only tensors of one rank, so the rest of the graph is imported once for each that `name` may have.
Items GraphImporter::import_nodes_for_each_rank(const Graph& graph, size_t first, const std::string& name) {
  const Scope& around = *scope_;
  return import_for_each_rank(look_up(name), decisions_, [&](Value tensor, Decisions decisions) {
    if (++rank_cases_ > max_rank_cases) {
      throw unsupported_error("ranks that are decided at run time, as that of \"{}\" is, make more than {} cases", name,
                              max_rank_cases)
          .with_help("fix the sizes that decide them with the `shapes` option");
    }
    Scope scope{.outer = &around,
                .opsets = around.opsets,
                .call_attributes = around.call_attributes,
                .graph = around.graph,
                .wanted = around.wanted,
                .needed = around.needed};
    const Temporarily in_scope(scope_, &scope);
    const Temporarily in_case(decisions_, std::move(decisions));
    define(name, tensor);
    return import_nodes(graph, first);
  });
}

/// A node that is needed only for its shape must still check its inputs.
void GraphImporter::keep_checks(std::span<const GraphNode> nodes, const Items& results, int first_id) const {
  Values used;
  for (const GraphNode& node : nodes) {
    for (const std::string& name : node.outputs) {
      if (!name.empty() && scope_->needed->contains(name)) append_values(used, look_up(name));
    }
  }
  Values computed;
  const std::vector<ValueInfo>& outputs = scope_->graph->outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (scope_->needed->contains(outputs[i].name)) append_values(computed, results[i]);
  }
  for (const std::string& name : scope_->wanted) {
    if (const Item* item = find(name)) append_values(computed, *item);
  }
  keep_checks_of_unread(used, computed, first_id);
}

void GraphImporter::import_node(const GraphNode& node) {
  // The nodes of a function keep the origin of the node that calls it. A cast needs its own, which is how passes tell
  // it from those that converters add.
  const bool is_in_function = scope_->call_attributes != nullptr;
  const auto callers_origin = graph_.origin();
  if (!is_in_function || node.op == "Cast" || node.op == "CastLike") {
    std::vector<SourceNode>& sources = graph_.info().sources;
    const auto [source, is_new] = sources_.emplace(&node, sources.size());
    if (is_new) sources.push_back({label_of(node), node.op});
    graph_.set_origin({source->second});
  }
  const auto is_needed = [&](const std::string& name) { return scope_->needed->contains(name); };
  const Temporarily for_this_node(is_needed_, std::ranges::any_of(node.outputs, is_needed));
  try {
    Items outputs = convert(node);
    outputs.resize(node.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (!outputs[i]) throw model_error("it has no output at position {}", i);
      if (node.op == "Constant" && is_repeated_constant(node.outputs[i], outputs[i])) continue;
      define(node.outputs[i], outputs[i].is_tensor() ? with_short_sizes(outputs[i].value) : outputs[i]);
    }
    if (is_in_function) graph_.set_origin(callers_origin);
  } catch (const Error& error) {
    throw error.at(describe(node));
  } catch (const MustSpecialise& need) {
    throw MustSpecialise{fmt::format("{}: {}", describe(node), need.reason)};
  }
}

Items GraphImporter::convert(const GraphNode& node) {
  Items inputs;
  for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? Item() : look_up(name));
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  Attributes attributes = attributes_of(node);

  if (const ffi::Any* custom = find_custom_operator(options_, node))
    return convert_custom(*custom, node, inputs, attributes);
  if (const Function* function = model_.function_for(node)) {
    attributes.insert(function->defaults.begin(), function->defaults.end());
    return import_graph(function->body, std::move(inputs),
                        {.opsets = &function->opsets, .call_attributes = &attributes});
  }
  const int64_t opset = opset_of(node, *scope_->opsets);
  const Converter* converter = builtin_converters().find(node.domain, node.op, opset);
  if (converter == nullptr) throw unsupported_error("it is not supported in opset {}", opset);
  return (*converter)(NodeContext(*this, node, std::move(attributes), std::move(inputs), opset)).items;
}

/// With references replaced by the attributes of the call. One that the call does not have is left out.
Attributes GraphImporter::attributes_of(const GraphNode& node) const {
  Attributes attributes;
  const Attributes* call = scope_->call_attributes;
  for (const auto& [name, value] : node.attributes) {
    const auto* reference = std::get_if<AttributeReference>(&value);
    if (reference == nullptr) {
      attributes.emplace(name, value);
    } else if (call != nullptr && call->contains(reference->name)) {
      attributes.emplace(name, call->at(reference->name));
    }
  }
  return attributes;
}

void GraphImporter::define(const std::string& name, Item item) {
  if (item.is_tensor()) {
    for (const Dim& size : item.value.shape()) {
      if (size->bounds.min < 0) scope_->checked_sizes.insert(size);
    }
    // Only the values of the main graph can be fetched, and the names in other graphs may repeat theirs.
    if (scope_->is_main && item.value.name() != name) {
      if (!item.value.name().empty()) item.value = ops::identity(item.value);
      GraphBuilder::set_name(item.value, name);
    }
  }
  if (item.value) next_id_ = std::max(next_id_, item.value.id() + 1);
  scope_->items[name] = std::move(item);
}

/// Whether this graph has defined `name` before, which it may only have done with the same constant.
bool GraphImporter::is_repeated_constant(const std::string& name, const Item& item) const {
  for (const Scope* scope = scope_; scope != nullptr && scope->graph == scope_->graph; scope = scope->outer) {
    const auto found = scope->items.find(name);
    if (found == scope->items.end()) continue;
    const Item& earlier = found->second;
    if (earlier.is_tensor() && item.is_tensor() && earlier.value.constant() &&
        earlier.value.constant() == item.value.constant())
      return true;
    throw model_error("the value \"{}\" is defined twice, with different values", name);
  }
  return false;
}

const Item* GraphImporter::find(const std::string& name) const {
  for (const Scope* scope = scope_; scope != nullptr; scope = scope->outer) {
    if (const auto found = scope->items.find(name); found != scope->items.end()) return &found->second;
  }
  return nullptr;
}

Item GraphImporter::look_up(const std::string& name) const {
  if (const Item* item = find(name)) return *item;
  throw model_error("no input, initializer or node gives the value \"{}\"", name);
}

bool GraphImporter::is_never_negative(const Dim& number) const {
  if (number.integer() || number->bounds.min >= 0) return number->bounds.min >= 0;
  for (const Scope* scope = scope_; scope != nullptr; scope = scope->outer) {
    for (const Dim& size : scope->checked_sizes) {
      if (loop::same(number, size)) return true;
      const std::optional<Dim> rest = loop::divide_exactly(number, size);
      if (rest && (*rest)->weight < number->weight && is_never_negative(*rest)) return true;
    }
  }
  return loop::can_prove(number >= 0);
}

}  // namespace ferrule::onnx
