#include "ops/control_flow.h"

#include <algorithm>

#include "importers/onnx/regions.h"
#include "importers/paddle/converter_table.h"
#include "ops/broadcast.h"
#include "ops/nn/common.h"

namespace ferrule::paddle {
namespace {

// Branches and loops whose sizes vary are worked out as for ONNX.
using onnx::Items;

Items as_items(const Values& values) {
  if (std::ranges::count(values, Value()) > 0) throw model_error("its block leaves a result without a value");
  return {values.begin(), values.end()};
}

Values as_tensors(const Items& items) {
  Values values;
  for (const onnx::Item& item : items) {
    if (!item.is_tensor()) throw unsupported_error("the rank of one of its results is decided at run time");
    values.push_back(item.value);
  }
  return values;
}

Items results_of(const NodeContext& node, size_t position, const Items& arguments = {}) {
  const Block& block = node.block(position);
  return as_items(node.import_block(position, block.arguments, as_tensors(arguments), block.results));
}

Names assigned_by(const NodeContext& node) {
  const Slots& outputs = node.source().outputs;
  return outputs.contains("Out") ? outputs.at("Out") : Names();
}

Values convert_if(const NodeContext& node) {
  return as_tensors(onnx::import_branch(
      node.input("Cond"), [&] { return results_of(node, 0); }, [&] { return results_of(node, 1); }));
}

Values convert_while(const NodeContext& node) {
  const auto trip = [&](const Dim& /*number*/, const Items& carried) { return results_of(node, 0, carried); };
  const Values initial = node.has("X") ? node.inputs() : Values();
  return as_tensors(onnx::import_loop(INT64_MAX, node.input("Condition"), as_items(initial), trip));
}

/// In .pdmodel the body assigns to variables outside it. Those that already have a value are what the loop carries.
Values convert_assigning_while(const NodeContext& node) {
  const Value condition = node.input("Condition");
  const Names assigned = assigned_by(node);
  Names carried;
  Values initial;
  for (const std::string& name : assigned) {
    if (!node.variable(name)) continue;
    carried.push_back(name);
    initial.push_back(node.variable(name));
  }
  Names results = carried;
  results.insert(results.begin(), node.slot("Condition").front());
  const auto trip = [&](const Dim& /*number*/, const Items& items) {
    return as_items(node.import_block(0, carried, as_tensors(items), results));
  };
  const Values last = as_tensors(onnx::import_loop(INT64_MAX, condition, as_items(initial), trip));

  Values outputs;
  auto next = last.begin();
  for (const std::string& name : assigned) outputs.push_back(node.variable(name) ? *next++ : Value());
  return outputs;
}

/// For a variable that only a skipped block assigns. Nothing reads it: `select_input` picks the other side.
Value placeholder(Value assigned, const ops::LocalSymbols& locals, GraphBuilder& graph) {
  Shape shape = assigned.shape();
  for (Dim& size : shape) size = locals.occur_in(size) ? Dim(int64_t{0}) : loop::max(size, 0);
  return ops::broadcast(ops::scalar(graph, assigned.dtype(), 0), simplified(std::move(shape)));
}

/// An `if` with no `else`. A .pdmodel file has one for each side of a branch, and then `select_input`.
Values convert_conditional_block(const NodeContext& node) {
  if (!node.flag("is_scalar_condition")) throw unsupported_error("its condition must be a scalar");
  const Value condition = node.scalar("Cond", DType::Bool);
  const Names assigned = assigned_by(node);
  if (const Tensor& known = condition.constant()) {
    return known.at(0).integer() != 0 ? node.import_block(0, {}, {}, assigned) : Values();
  }

  Values outputs;
  Region taken = node.graph().build_region([&] {
    Values results = outputs = node.import_block(0, {}, {}, assigned);
    std::erase(results, Value());
    return results;
  });
  const ops::LocalSymbols locals(taken);
  Region skipped = node.graph().build_region([&] {
    Values results;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Value before = node.variable(assigned[i]);
      if (outputs[i]) results.push_back(before ? before : placeholder(outputs[i], locals, node.graph()));
    }
    return results;
  });
  const Values merged = ops::branch(condition, std::move(taken), std::move(skipped));
  auto next = merged.begin();
  for (Value& output : outputs) output = output ? *next++ : output;
  return outputs;
}

Values convert_select_input(const NodeContext& node) {
  const Names& sides = node.slot("X");
  if (sides.size() != 2) throw unsupported_error("it chooses among {} values, not 2", sides.size());
  return as_tensors(onnx::import_branch(
      node.scalar("Mask", DType::Bool), [&] { return as_items({node.variable(sides[1])}); },
      [&] { return as_items({node.variable(sides[0])}); }));
}

// JSON packs tensors into a list, and unpacks them, with operators.

Values convert_list(const NodeContext& node) { return node.has("X") ? node.inputs() : Values(); }

Value convert_list_element(const NodeContext& node) {
  const Values list = node.inputs();
  return list[normalise_axis(node.integer("index"), std::ssize(list))];
}

}  // namespace

void add_control_flow_converters(ConverterTable& table) {
  table.add({"builtin.combine builtin.split", ""}, "X*", convert_list);
  table.add({"builtin.slice", ""}, convert_list_element);
  table.add({"if", ""}, "Cond", convert_if);
  table.add({"while", ""}, "Condition X*", convert_while);
  table.add({"", "conditional_block"}, convert_conditional_block);
  table.add({"", "select_input"}, convert_select_input);
  table.add({"", "while"}, convert_assigning_while);
}

}  // namespace ferrule::paddle
