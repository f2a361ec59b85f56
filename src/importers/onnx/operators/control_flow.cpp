#include "importers/common/common.h"
#include "importers/common/idioms.h"
#include "importers/common/regions.h"
#include "importers/onnx/converter_table.h"
#include "ops/nn/common.h"

namespace ferrule::onnx {
namespace {

Value always(const NodeContext& node) { return ops::scalar(node.graph(), DType::Bool, 1); }

Items convert_if(const NodeContext& node) {
  return import_branch(
      node.input(0), [&] { return node.import_subgraph(node.subgraph("then_branch"), {}); },
      [&] { return node.import_subgraph(node.subgraph("else_branch"), {}); });
}

Items convert_loop(const NodeContext& node) {
  const Graph& body = node.subgraph("body");
  if (body.inputs.size() < 2) throw model_error("its body must take the trip number and the condition");
  const Dim limit = node.optional_input(0) ? node.size(node.input(0)) : Dim(INT64_MAX);
  Items carried;
  for (size_t i = 2; i < node.input_count(); ++i) carried.push_back(node.item(i));

  // Some exporters declare these scalars as vectors of one element, and use them so.
  const auto as_declared = [&](Value scalar, size_t position) {
    const auto& shape = body.inputs[position].shape;
    return shape && shape->size() == 1 ? ops::unsqueeze(scalar, {0}) : scalar;
  };
  const Value condition = node.optional_input(1) ? node.input(1) : always(node);
  return import_loop(limit, condition, carried, [&](const Dim& trip, Items arguments) {
    arguments.insert(arguments.begin(),
                     {as_declared(ops::size_value(node.graph(), trip), 0), as_declared(always(node), 1)});
    return node.import_subgraph(body, std::move(arguments));
  });
}

/// A list that has one number for each scanned input or output, and is all zeros by default.
std::vector<int64_t> one_for_each(const NodeContext& node, std::string_view name, size_t count) {
  std::vector<int64_t> numbers = node.integers(name, std::vector<int64_t>(count));
  if (numbers.size() != count) throw model_error("{} has {} entries, not {}", name, numbers.size(), count);
  return numbers;
}

size_t state_count(const NodeContext& node, size_t input_count) {
  const int64_t scanned = node.integer("num_scan_inputs");
  if (scanned < 1 || std::cmp_greater(scanned, input_count)) {
    throw model_error("it cannot scan {} of its {} inputs", scanned, input_count);
  }
  return input_count - scanned;
}

/// Runs the body over the first axis of the inputs after the states. Returns the states and then the stacks.
Items scan(const NodeContext& node, Values inputs, std::string_view directions_name) {
  const size_t states = state_count(node, inputs.size());
  const std::vector<int64_t> directions = one_for_each(node, directions_name, inputs.size() - states);
  const Dim length = inputs[states].dim(0);
  for (Value& input : std::span(inputs).subspan(states)) {
    input = ops::with_shape(input, ops::joined({{length}, {input.shape().begin() + 1, input.shape().end()}}),
                            "a scanned input");
  }
  const Items initial(inputs.begin(), inputs.begin() + static_cast<int64_t>(states));
  return import_loop(length, always(node), initial, [&](const Dim& trip, Items arguments) {
    for (size_t i = states; i < inputs.size(); ++i) {
      arguments.emplace_back(slice_at(inputs[i], 0, directions[i - states] == 0 ? trip : length - 1 - trip));
    }
    Items results = node.import_subgraph(node.subgraph("body"), std::move(arguments));
    results.insert(results.begin(), always(node));
    return results;
  });
}

Items convert_scan(const NodeContext& node) {
  Values inputs = node.inputs();
  const size_t states = state_count(node, inputs.size());
  const std::vector<int64_t> input_axes = one_for_each(node, "scan_input_axes", inputs.size() - states);
  for (size_t i = states; i < inputs.size(); ++i) inputs[i] = ops::move_axis(inputs[i], input_axes[i - states], 0);

  Items results = scan(node, inputs, "scan_input_directions");
  const std::span stacks = std::span(results).subspan(states);
  const std::vector<int64_t> directions = one_for_each(node, "scan_output_directions", stacks.size());
  const std::vector<int64_t> axes = one_for_each(node, "scan_output_axes", stacks.size());
  for (size_t i = 0; i < stacks.size(); ++i) {
    stacks[i] = ops::move_axis(directions[i] == 0 ? stacks[i].value : idioms::flipped(stacks[i].value, 0), 0, axes[i]);
  }
  return results;
}

/// In opset 8 every input starts with a batch axis, and each sequence may have a length of its own.
Items convert_batched_scan(const NodeContext& node) {
  const Dim batch = node.input(1).dim(0);
  const size_t states = state_count(node, node.input_count() - 1);
  const Dim longest = node.input(1 + states).dim(1);
  return import_loop(batch, always(node), {}, [&](const Dim& example, const Items& /*carried*/) {
    const Value lengths = node.optional_input(0);
    const Dim length = lengths ? node.size(slice_at(lengths, 0, example), plain_sizes) : longest;
    Values inputs;
    for (size_t i = 1; i < node.input_count(); ++i) {
      const Value input = slice_at(node.input(i), 0, example);
      inputs.push_back(i > states ? ops::slice_axis(input, 0, 0, length) : input);
    }
    Items results = scan(node, inputs, "directions");
    for (Item& stack : std::span(results).subspan(states)) {
      const Shape nothing(stack.value.rank(), int64_t{0});
      Shape after = nothing;
      after.front() = longest - length;
      if (lengths) stack = ops::pad(stack.value, nothing, after, ops::scalar_like(stack.value, 0));
    }
    results.insert(results.begin(), always(node));
    return results;
  });
}

}  // namespace

void add_control_flow_converters(ConverterTable& table) {
  table.add("If", 1, convert_if);
  table.add("Loop", 1, convert_loop);
  table.add("Scan", 8, convert_batched_scan);
  table.add("Scan", 9, convert_scan);
}

}  // namespace ferrule::onnx
