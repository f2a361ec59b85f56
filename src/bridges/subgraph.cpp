#include "bridges/subgraph.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "graph/op.h"
#include "graph/op_table.h"
#include "loop/simplify.h"
#include "loop/traverse.h"
#include "ops/index_maps.h"
#include "ops/ops.h"
#include "ops/require.h"
#include "ops/sources.h"

namespace ferrule::bridges {
namespace {

class DistinctDims {
 public:
  void add(const Dim& dim) {
    if (seen_.insert(dim).second) in_order.push_back(dim);
  }
  std::vector<Dim> in_order;

 private:
  std::unordered_set<Dim, loop::ExprHash, loop::ExprSame> seen_;
};

Subgraph with_sizes(Program program) {
  DistinctDims symbols;
  DistinctDims sizes;
  const auto add_symbols = [](DistinctDims& to, const Dim& dim) {
    if (dim.constant()) return;
    for (const Dim& symbol : loop::variables_in(dim)) to.add(symbol);
  };
  const auto add_size = [&](const Dim& dim) {
    if (dim.dtype() == DType::I64 && !dim.constant()) return sizes.add(dim);
    add_symbols(sizes, dim);
  };
  const auto add_shapes = [&](const Values& values) {
    for (const Value value : values) std::ranges::for_each(value.shape(), add_size);
  };
  add_shapes(program.inputs());
  for (const auto& node : program.body().nodes) {
    for_each_dim(*node, [&](const Dim& dim) { add_symbols(symbols, dim); });
    add_shapes(node->outputs);
    if (node->op.as<ops::Require>() != nullptr) continue;
    for (const auto& [name, field] : node->op.attributes()) {
      if (const Dim* dim = std::get_if<Dim>(&field); dim != nullptr && dim->defined()) add_size(*dim);
      if (const Shape* shape = std::get_if<Shape>(&field)) std::ranges::for_each(*shape, add_size);
    }
  }
  return {std::move(program), std::move(symbols.in_order), std::move(sizes.in_order)};
}

/// Adds the nodes of `program`, reading `inputs` and with `change` applied to their sizes. Returns the outputs.
Values replay(GraphBuilder& graph, const Program& program, const Values& inputs, FunctionRef<Dim(const Dim&)> change) {
  Values copies(program.value_count());
  const auto copies_of = [&](Values values) {
    for (Value& value : values) value = copies[value.id()];
    return values;
  };
  for (size_t i = 0; i < program.inputs().size(); ++i) copies[program.inputs()[i].id()] = inputs[i];
  for (const auto& node : program.body().nodes) {
    graph.set_origin(node->origin);
    const Values outputs = graph.add(transform_dims(node->op, change), copies_of(node->inputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      GraphBuilder::set_name(outputs[i], node->outputs[i].name());
      copies[node->outputs[i].id()] = outputs[i];
    }
  }
  return copies_of(program.outputs());
}

}  // namespace

bool is_constant(const Node& node) { return node.op.as<ops::Constant>() != nullptr; }

std::string describe(const Program& program, const Node& node) {
  return node.origin.empty() ? std::string(node.op.name()) : program.info().describe(node.origin);
}

Cut cut_out(const Program& program, std::span<const Node* const> nodes,
            const std::function<Tensor(const Tensor&)>& keep) {
  GraphBuilder graph(program);
  std::unordered_map<int, Value> copies;
  std::unordered_map<int, int> uses_inside;
  Values inputs;
  const auto copy_of = [&](Value value) {
    ++uses_inside[value.id()];
    Value& copy = copies[value.id()];
    if (copy) return copy;
    if (const Tensor& constant = value.constant()) {
      copy = ops::constant(graph, keep ? keep(constant) : constant);
      GraphBuilder::set_name(copy, value.name());
    } else {
      copy = graph.add_input(value.name(), value.type());
      inputs.push_back(value);
    }
    return copy;
  };
  for (const Node* node : nodes) {
    Values operands;
    graph.set_origin({});
    for (const Value input : node->inputs) operands.push_back(copy_of(input));
    graph.set_origin(node->origin);
    const Values results = graph.add_like(*node, std::move(operands));
    for (size_t i = 0; i < results.size(); ++i) {
      GraphBuilder::set_name(results[i], node->outputs[i].name());
      copies[node->outputs[i].id()] = results[i];
    }
  }

  Values outputs;
  Values results;
  std::vector<std::string> names;
  for (const Node* node : nodes) {
    for (const Value output : node->outputs) {
      if (output.uses() == uses_inside[output.id()]) continue;
      names.push_back(fmt::format("output_{}", outputs.size()));
      outputs.push_back(output);
      results.push_back(copies[output.id()]);
    }
  }
  return {with_sizes(graph.finish(std::move(results), std::move(names))), std::move(inputs), std::move(outputs)};
}

Subgraph specialise(const Subgraph& subgraph, std::span<const int64_t> symbols) {
  loop::Substitution values;
  for (size_t i = 0; i < symbols.size(); ++i)
    values.emplace_back(subgraph.symbols[i], Scalar::of_integer(DType::I64, symbols[i]));
  const auto fixed = [&](const Dim& dim) { return loop::simplify(loop::substitute(dim, values)); };
  GraphBuilder graph(subgraph.program);
  Values inputs;
  for (const Value input : subgraph.program.inputs()) {
    TensorType type = input.type();
    for (Dim& size : type.shape) size = fixed(size);
    inputs.push_back(graph.add_input(input.name(), std::move(type)));
  }
  return {graph.finish(replay(graph, subgraph.program, inputs, fixed), subgraph.program.output_names())};
}

Program standalone(const Subgraph& subgraph) {
  return standalone(subgraph, [&](GraphBuilder& graph, const Values& inputs) {
    return replay(graph, subgraph.program, inputs, [](const Dim& dim) { return dim; });
  });
}

Program standalone(const Subgraph& subgraph, FunctionRef<Values(GraphBuilder&, const Values& inputs)> body) {
  GraphBuilder graph(subgraph.program);
  // An input can bind only a symbol that is a whole size, so each gets symbols of its own and is then reshaped.
  Values inputs;
  for (const Value input : subgraph.program.inputs()) {
    TensorType type = input.type();
    for (Dim& size : type.shape) {
      if (!size.constant()) size = graph.new_symbol("size");
    }
    inputs.push_back(graph.add_input(fmt::format("input_{}", inputs.size()), std::move(type)));
  }
  if (!subgraph.symbols.empty()) {
    const Value symbols = graph.add_input("symbols", {DType::I64, {std::ssize(subgraph.symbols)}});
    graph.add(ops::builtin_ops().find(ops::ReadSizes::name)->with(std::array{Attribute(subgraph.symbols)}), {symbols});
  }
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = ops::reshape(inputs[i], subgraph.program.inputs()[i].shape());
  return graph.finish(body(graph, inputs), subgraph.program.output_names());
}

}  // namespace ferrule::bridges
