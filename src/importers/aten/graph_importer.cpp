#include "importers/aten/graph_importer.h"

#include <algorithm>

#include "importers/aten/operators/shared.h"
#include "importers/common/common.h"

namespace ferrule::aten {
namespace {

/// Reading and writing recurse through a chain of views.
constexpr int max_view_depth = 1000;

/// These run a graph under `torch.no_grad` or `torch.autocast`. The declared types already show what the latter does.
bool is_wrapper(const std::string& op) {
  return op == "higher_order.wrap_with_set_grad_enabled" || op == "higher_order.wrap_with_autocast";
}

Variable::View view_of(VariablePtr base, const Converter& converter, const NodeContext& node, size_t item,
                       size_t result) {
  Variable::View view;
  view.take = [&converter, node, item, result](Value x) {
    return converter.convert(node.applied_to(x, item)).values.at(result);
  };
  view.put = [&converter, node, view](Value x, Value contents) {
    return converter.put ? converter.put(node.applied_to(x), contents) : with_view(x, view.take, contents);
  };
  view.base = std::move(base);
  if (view.base->depth() > max_view_depth) throw unsupported_error("it is a view of over {} views", max_view_depth);
  return view;
}

void refuse_complex(const Graph& graph, std::span<const Operand> items) {
  for (const Operand& item : items) {
    if (item.is_tensor && graph.tensor(item.name).is_complex) throw unsupported_error("it has complex numbers");
  }
}

}  // namespace

bool is_supported(const std::string& op) {
  return is_wrapper(op) || builtin_converters().find(op).converter != nullptr;
}

GraphImporter::Variables GraphImporter::import_graph(const Graph& graph, const Variables& arguments,
                                                     Refusals* refusals) {
  if (arguments.size() != graph.inputs.size()) {
    throw model_error("it passes {} values to a graph with {} inputs", arguments.size(), graph.inputs.size());
  }
  Scope scope{graph};
  const Origin origin = graph_.origin();
  for (size_t i = 0; i < arguments.size(); ++i) scope.variables[graph.inputs[i].name] = arguments[i];
  for (const Node& node : graph.nodes) {
    try {
      import_node(scope, node);
    } catch (const Error& error) {
      if (refusals == nullptr) throw error.at(graph_.info().describe({sources_.at(&node)}));
      refusals->emplace(node.name, error.what());
      for (const Operand& output : node.outputs) {
        scope.variables[output.name] = std::make_shared<Variable>(stand_in(graph, output));
      }
    }
  }
  Variables results;
  for (const Operand& output : graph.outputs) results.push_back(output.is_none() ? nullptr : look_up(scope, output));
  graph_.set_origin(origin);
  return results;
}

Values GraphImporter::import_region(const Graph& graph, const Values& arguments) {
  Variables variables;
  for (const Value argument : arguments) variables.push_back(argument ? std::make_shared<Variable>(argument) : nullptr);
  Values results;
  for (const VariablePtr& result : import_graph(graph, variables)) {
    if (!result) throw unsupported_error("a branch or loop returns None");
    results.push_back(result->read());
  }
  if (std::ranges::any_of(variables, [](const VariablePtr& each) { return each && each->was_written(); })) {
    throw unsupported_error("a branch or loop writes to its arguments");
  }
  return results;
}

void GraphImporter::import_node(Scope& scope, const Node& node) {
  std::vector<SourceNode>& sources = graph_.info().sources;
  const auto [source, is_new] = sources_.emplace(&node, sources.size());
  if (is_new) sources.push_back({node.name, node.op});
  graph_.set_origin({source->second});

  const Variables results = is_wrapper(node.op) ? inline_wrapped(scope, node) : convert(scope, node);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const std::string& name = node.outputs[i].name;
    if (i >= results.size() || !results[i]) {
      if (scope.graph.used.contains(name)) throw unsupported_error("its result {} is not computed", i);
      continue;
    }
    scope.variables[name] = results[i];
    // Only the values of the main graph can be fetched.
    const Value value = results[i]->read();
    if (&scope.graph == &model_.graph && value.name().empty()) GraphBuilder::set_name(value, name);
  }
}

GraphImporter::Variables GraphImporter::convert(const Scope& scope, const Node& node) {
  const auto [converter, is_in_place] = builtin_converters().find(node.op);
  if (converter == nullptr) throw unsupported_error("Ferrule has no converter for it");
  if (!converter->takes_complex) refuse_complex(scope.graph, node.outputs);
  std::vector<Values> values;
  for (const Argument& argument : node.arguments) {
    if (!argument.unsupported.empty()) {
      throw unsupported_error("its argument `{}` is of the kind {}", argument.name, argument.unsupported);
    }
    if (!converter->takes_complex) refuse_complex(scope.graph, argument.items);
    Values& own = values.emplace_back();
    for (const Operand& item : argument.items)
      own.push_back(item.name.empty() ? Value() : look_up(scope, item)->read());
  }
  const size_t place = node.first_operand();
  const bool has_first = place < values.size() && values[place].front();
  const VariablePtr first = has_first ? look_up(scope, node.arguments[place].items.front()) : nullptr;
  const NodeContext context(*this, scope.graph, node, std::move(values));

  const Values converted = converter->convert(context).values;
  // An in-place view, such as `squeeze_`, changes no elements, and later nodes name its result.
  const bool is_view = first && converter->gives_view && converter->gives_view(context);
  Variables results;
  for (size_t i = 0; i < std::min(converted.size(), node.outputs.size()); ++i) {
    const Value value = converted[i] ? as_declared(scope.graph, node.outputs[i], converted[i]) : Value();
    if (!value) {
      results.emplace_back();
    } else if (is_view) {
      const std::vector<Operand>& bases = node.arguments[place].items;
      const size_t item = std::min(i, bases.size() - 1);
      results.push_back(
          std::make_shared<Variable>(value, view_of(look_up(scope, bases[item]), *converter, context, item, i)));
    } else if (is_in_place && first) {
      first->write(ops::with_shape(value, first->read().shape(), "what it writes"));
      results.push_back(first);
    } else {
      results.push_back(std::make_shared<Variable>(value));
    }
  }
  return results;
}

GraphImporter::Variables GraphImporter::inline_wrapped(const Scope& scope, const Node& node) {
  const auto wrapped = std::ranges::find_if(node.arguments, [](const Argument& each) { return each.graph != nullptr; });
  if (wrapped == node.arguments.end()) throw model_error("it needs a graph as an argument");
  Variables arguments;
  for (const Argument& argument : std::span(wrapped + 1, node.arguments.end())) {
    for (const Operand& item : argument.items) arguments.push_back(item.is_none() ? nullptr : look_up(scope, item));
  }
  return import_graph(*wrapped->graph, arguments);
}

VariablePtr GraphImporter::look_up(const Scope& scope, const Operand& item) const {
  if (item.number) return std::make_shared<Variable>(ops::constant(graph_, Tensor::filled({}, *item.number)));
  const auto found = scope.variables.find(item.name);
  if (found == scope.variables.end() || !found->second) {
    throw model_error("no input, weight or operator gives \"{}\" a value", item.name);
  }
  return found->second;
}

Value GraphImporter::as_declared(const Graph& graph, const Operand& item, Value value) const {
  if (item.name.empty()) return value;
  if (!item.is_tensor) {
    value = ops::cast(ops::reshape(value, {}), graph.number_type(item.name));
    if (value.dtype() != DType::I64) return value;
    // An integer that comes from data is read once, so that every size which is made of it has the same symbol.
    const auto range = model_.ranges.find(lone_symbol(graph.integers.at(item.name).formula));
    const bool is_size = range != model_.ranges.end() && range->second.min >= 0;
    return ops::size_value(graph_, ops::read_sizes(value, is_size ? plain_sizes : loop::Interval()).front());
  }
  const TensorMeta& meta = graph.tensor(item.name);
  // PyTorch wraps a float that is outside the range of a narrow integer, where a cast would saturate.
  const bool wraps = meta.dtype == DType::U8 || meta.dtype == DType::I8 || meta.dtype == DType::I16;
  if (is_float(value.dtype()) && wraps) value = ops::cast(value, DType::I64);
  value = ops::cast(value, meta.dtype);
  // PyTorch lets a scalar have an axis 0, so converters may work on a vector of one.
  if (meta.sizes.empty() && !meta.is_complex) return ops::reshape(value, {});
  ops::require_rank(value, std::ssize(meta.sizes) + (meta.is_complex ? 1 : 0), "its result");
  // PyTorch may know a size as a number or a symbol where Ferrule has a longer formula, such as min(n, 512).
  Shape shape = value.shape();
  for (size_t axis = 0; axis < meta.sizes.size(); ++axis) {
    const Size& size = meta.sizes[axis];
    if (size.formula.empty()) {
      shape[axis] = std::clamp(*size.value, signed_sizes.min, signed_sizes.max);
    } else if (!shape[axis].integer() && !is_symbol(shape[axis])) {
      if (const auto known = symbols_.find(lone_symbol(size.formula)); known != symbols_.end())
        shape[axis] = known->second;
    }
  }
  return ops::with_shape(value, shape, "its result");
}

Value GraphImporter::stand_in(const Graph& graph, const Operand& item) {
  const auto dim_of = [&](const Size& size) {
    if (size.formula.empty()) return Dim(*size.value);
    const Dim known = evaluate_size(size.formula, symbols_);
    return known.defined() ? known : graph_.new_symbol("size");
  };
  if (graph.integers.contains(item.name)) return ops::size_value(graph_, dim_of(graph.integers.at(item.name)));
  const auto meta = graph.tensors.find(item.name);
  if (meta == graph.tensors.end() || !meta->second.unsupported.empty()) {
    return graph_.add_input("", {graph.number_type(item.name), {}});
  }
  Shape shape;
  std::ranges::transform(meta->second.sizes, std::back_inserter(shape), dim_of);
  if (meta->second.is_complex) shape.emplace_back(int64_t{2});
  return graph_.add_input("", {meta->second.dtype, simplified(std::move(shape))});
}

}  // namespace ferrule::aten
