#include "ops/script_call.h"

#include <algorithm>
#include <unordered_map>

#include "graph/define_op.h"
#include "loop/simplify.h"
#include "loop/typing.h"
#include "ops/broadcast.h"
#include "ops/elementwise.h"
#include "ops/sources.h"

namespace ferrule::ops {
namespace {

using loop::Expr;
using loop::Operation;
using script::Parameter;

std::vector<Parameter> buffers_of(const script::Kernel& kernel) {
  std::vector<Parameter> buffers = kernel.parameters;
  std::erase_if(buffers, [](const Parameter& parameter) { return !parameter.is_buffer(); });
  return buffers;
}

Value node_for(const Expr& part, GraphBuilder& graph, Values operands) {
  const Operation operation = part.operation();
  if (part.lanes() > 1)
    throw model_error("an elementwise function works on scalars, not on {}", to_string(part.type()));
  if (const std::optional<Scalar> value = part.constant()) return constant(graph, Tensor::filled({}, *value));
  if (operation == Operation::Cast) return cast(operands[0], part.dtype());
  if (operation == Operation::Bitcast) return bitcast(operands[0], part.dtype());
  return elementwise(operation == Operation::IfThenElse ? Operation::Select : operation, std::move(operands));
}

Value expand_elementwise(const script::Script& script, const script::Definition& definition, const Values& inputs,
                         const std::map<std::string, Expr>& attributes, const script::Lists& lists) {
  std::vector<Expr> elements;
  std::unordered_map<Expr, Value, loop::ExprHash, loop::ExprSame> values;
  Shape shape;
  for (const Value input : inputs) {
    if (is_address(input.dtype())) throw model_error("an elementwise function takes only numbers");
    values[elements.emplace_back(loop::variable("x", input.dtype()))] = input;
    shape = broadcast_shape(shape, input.shape());
  }
  const Expr result = script::read_elementwise(script, definition, elements, attributes, lists);
  loop::visit(result, [&](const Expr& part) {
    if (values.contains(part)) return;
    Values operands;
    for (const Expr& operand : part->operands) operands.push_back(values.at(operand));
    values[part] = node_for(part, inputs.front().builder(), std::move(operands));
  });
  return broadcast(values.at(result), shape);
}

Dim scalar_for(const Parameter& parameter, const std::map<std::string, Expr>& attributes) {
  const auto found = attributes.find(parameter.name);
  if (found == attributes.end()) {
    if (!parameter.fallback.defined()) throw model_error("it needs the attribute \"{}\", a number", parameter.name);
    return parameter.fallback;
  }
  if (!found->second.defined()) throw model_error("the attribute \"{}\" must be a number", parameter.name);
  try {
    return loop::coerce(parameter.type.dtype, found->second);
  } catch (const Error& error) {
    throw error.at(fmt::format("the attribute \"{}\"", parameter.name));
  }
}

}  // namespace

script::Lists ScriptCall::lists(const script::Script& script, const script::Definition& definition,
                                std::span<const Value> inputs) {
  script::Lists lists;
  for (const std::string& name : script::list_parameters(script, definition)) {
    const Tensor elements = lists.size() < inputs.size() ? inputs[lists.size()].constant() : Tensor();
    if (!elements || is_address(elements.dtype())) throw model_error("the list {} must be a constant", name);
    std::vector<Expr>& items = lists[name];
    for (int64_t i = 0; i < elements.size(); ++i) items.emplace_back(elements.at(i));
  }
  return lists;
}

loop::Substitution ScriptCall::bind(const script::Kernel& kernel, std::span<const Value> inputs) const {
  loop::Substitution given;
  const std::vector<Parameter> buffers = buffers_of(kernel);
  if (scalars.size() + buffers.size() != kernel.parameters.size())
    throw model_error("{} does not take {} scalars", function, scalars.size());
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.is_buffer()) continue;
    const Dim& value = scalars[given.size()];
    if (!value.constant()) throw model_error("{} must be a constant", parameter.name);
    given.emplace_back(parameter.variable, loop::cast(parameter.type.dtype, value));
  }
  for (const Expr& size : kernel.sizes) {
    Dim best;
    for (size_t i = 0; i < inputs.size(); ++i) {
      for (int64_t axis = 0; axis < inputs[i].rank(); ++axis) {
        const bool is_better = !best.defined() || (!best.integer() && inputs[i].dim(axis).integer());
        if (is_better && loop::same(buffers[i].type.shape[axis], size)) best = inputs[i].dim(axis);
      }
    }
    // A size that was compiled in is in no shape any more, and the kernel ignores what it is passed.
    given.emplace_back(size, best.defined() ? best : Dim(Scalar()));
  }
  return given;
}

std::vector<TensorType> ScriptCall::infer(Inference& inference, std::span<const TensorType> inputs) const {
  const script::Script script(file, source);
  const script::Definition& definition = script.find(function);
  if (definition.op.empty()) throw model_error("{} is not an operator", function);
  const script::Lists given_lists = lists(script, definition, inference.inputs);
  const script::Kernel kernel = script::read_signature(script, definition, given_lists);
  const std::vector<Parameter> buffers = buffers_of(kernel);
  if (inputs.size() + definition.outputs != buffers.size()) {
    throw model_error("{} takes {} inputs, not {}", function, buffers.size() - definition.outputs - given_lists.size(),
                      inputs.size() - given_lists.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    inference.require_dtype(inputs[i], buffers[i].type.dtype, buffers[i].name);
    inference.require_rank(inputs[i], std::ssize(buffers[i].type.shape), buffers[i].name);
  }

  const loop::Substitution given = bind(kernel, inference.inputs);
  std::vector<TensorType> results;
  for (size_t i = 0; i < buffers.size(); ++i) {
    TensorType type{buffers[i].type.dtype};
    for (const Expr& written : buffers[i].type.shape) {
      const std::string what = fmt::format("axis {} of {}", type.rank(), buffers[i].name);
      const Dim size = loop::simplify(loop::substitute(written, given));
      if (i < inputs.size()) {
        inference.require(inputs[i].dim(type.rank()) == size, what + " has size {}, but it must be {}",
                          {inputs[i].dim(type.rank()), size});
      } else {
        inference.require(size >= 0, what + " would have size {}", {size});
      }
      type.shape.push_back(size);
    }
    if (i >= inputs.size()) results.push_back(std::move(type));
  }
  return results;
}

Values call_script(const script::Script& script, const script::Definition& definition, const Values& inputs,
                   const std::map<std::string, Expr>& attributes, const script::Lists& lists) {
  if (inputs.empty()) throw model_error("it needs at least one input");
  for (const std::string& name : script::list_parameters(script, definition)) {
    if (attributes.contains(name) && !lists.contains(name)) {
      throw model_error("the attribute \"{}\" must be a list of numbers", name);
    }
  }
  if (definition.is_elementwise) return {expand_elementwise(script, definition, inputs, attributes, lists)};

  GraphBuilder& graph = inputs.front().builder();
  ScriptCall call{definition.name(), {}, script.file, script.text};
  Values operands;
  for (const Parameter& parameter : script::read_signature(script, definition, lists).parameters) {
    if (const auto& items = parameter.items) {
      operands.push_back(from_contents(graph, parameter.type.dtype, *items, {std::ssize(*items)}));
    }
    if (!parameter.is_buffer()) call.scalars.push_back(scalar_for(parameter, attributes));
  }
  operands.insert(operands.end(), inputs.begin(), inputs.end());
  return graph.add(Op::of(std::move(call)), operands);
}

void add_script_ops(OpTable& table) { add_ops<ScriptCall>(table); }

}  // namespace ferrule::ops
